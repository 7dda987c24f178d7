// Puts Apache WSS4J to work as the Java gateways do. Each line of standard input is a request and
// each line of standard output its answer; see wss4j.go. Anything but a refusal ends the process.

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.*;
import java.security.*;
import java.security.cert.Certificate;
import java.security.cert.CertificateFactory;
import java.security.spec.PKCS8EncodedKeySpec;
import java.util.*;
import javax.security.auth.callback.Callback;
import javax.xml.XMLConstants;
import javax.xml.parsers.DocumentBuilderFactory;
import javax.xml.transform.TransformerFactory;
import javax.xml.transform.dom.DOMSource;
import javax.xml.transform.stream.StreamResult;
import javax.xml.validation.SchemaFactory;
import org.apache.wss4j.common.WSEncryptionPart;
import org.apache.wss4j.common.crypto.Merlin;
import org.apache.wss4j.common.ext.*;
import org.apache.wss4j.common.util.KeyUtils;
import org.apache.wss4j.dom.WSConstants;
import org.apache.wss4j.dom.WSDataRef;
import org.apache.wss4j.dom.engine.*;
import org.apache.wss4j.dom.handler.RequestData;
import org.apache.wss4j.dom.message.*;
import org.apache.xml.security.c14n.Canonicalizer;
import org.w3c.dom.*;
import org.xml.sax.SAXException;

public class Gateway {
  static final String EBMS = "http://docs.oasis-open.org/ebxml-msg/ebms/v3.0/ns/core/200704/";
  static final String KEY_PASSWORD = "unguarded";
  static final int[] KEY_REFERENCES = {
    WSConstants.BST_DIRECT_REFERENCE, WSConstants.SKI_KEY_IDENTIFIER, WSConstants.ISSUER_SERIAL
  };

  record Part(String type, byte[] content) {}

  final Map<String, byte[]> request = new HashMap<>();
  final Map<String, Part> parts = new LinkedHashMap<>();
  final StringBuilder answer = new StringBuilder();

  public static void main(String[] arguments) throws Exception {
    WSSConfig.init();
    var in = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line; (line = in.readLine()) != null; ) {
      System.out.println(new Gateway().serve(line.split(" ")));
    }
  }

  String serve(String[] words) throws Exception {
    for (String word : Arrays.asList(words).subList(1, words.length)) {
      String[] field = word.split(":", 2);
      request.put(field[0], Base64.getDecoder().decode(field[1]));
      if (field[0].equals("part")) {
        parts.put(text("partID", ""), new Part(text("partType", ""), request.get("part")));
      }
    }
    try {
      Document document = parse(request.get("envelope"));
      switch (words[0]) {
        case "secure" -> secure(document);
        case "open" -> open(document);
        case "canonicalize" -> canonicalize(document);
        case "validate" -> validate(document);
        default -> throw new IllegalArgumentException(words[0]);
      }
    } catch (WSSecurityException | SAXException refusal) {
      put("refused", refusal + ", caused by " + refusal.getCause());
    }
    return answer.toString();
  }

  void secure(Document document) throws Exception {
    String soap = document.getDocumentElement().getNamespaceURI();
    if (!text("username", "").isEmpty()) {
      var header = new WSSecHeader("ebms", document);
      header.insertSecurityHeader();
      var token = new WSSecUsernameToken(header);
      token.setUserInfo(text("username", ""), text("password", ""));
      token.build();
    }
    var header = new WSSecHeader(document);
    header.insertSecurityHeader();
    int keyReference = KEY_REFERENCES[Integer.parseInt(text("reference", ""))];
    var attachments = new WSEncryptionPart("cid:Attachments", "Content");
    if (request.containsKey("key")) {
      var signer = new WSSecSignature(header);
      signer.setUserInfo("own", KEY_PASSWORD);
      signer.setKeyIdentifierType(keyReference);
      signer.setUseSingleCertificate(!text("path", "").equals("true"));
      signer.setSignatureAlgorithm(text("signature", WSConstants.RSA_SHA256));
      signer.setDigestAlgo(text("digest", WSConstants.SHA256));
      signer.setAttachmentCallbackHandler(this::handle);
      var covered = new TreeMap<>(Map.of(
          "Messaging", new WSEncryptionPart("Messaging", EBMS, "Content"),
          "Body", new WSEncryptionPart("Body", soap, "Content"),
          "Attachments", attachments));
      covered.remove(text("unsigned", ""));
      signer.getParts().addAll(covered.values());
      signer.build(crypto());
    }
    if (request.containsKey("peer")) {
      String cipher = text("cipher", WSConstants.AES_128_GCM);
      var encrypter = new WSSecEncrypt(header);
      encrypter.setUserInfo("peer");
      encrypter.setKeyIdentifierType(keyReference);
      encrypter.setSymmetricEncAlgorithm(cipher);
      encrypter.setKeyEncAlgo(text("transport", WSConstants.KEYTRANSPORT_RSAOAEP_XENC11));
      encrypter.setDigestAlgorithm(algorithm("oaepDigest", WSConstants.SHA256));
      encrypter.setMGFAlgorithm(algorithm("oaepMask", WSConstants.MGF_SHA256));
      encrypter.setAttachmentCallbackHandler(this::handle);
      encrypter.getParts().add(attachments);
      if (text("encryptBody", "").equals("true")) {
        encrypter.getParts().add(new WSEncryptionPart("Body", soap, "Content"));
      }
      encrypter.build(crypto(), KeyUtils.getKeyGenerator(cipher).generateKey());
    }
    putMessage(document);
  }

  void open(Document document) throws Exception {
    if (!text("password", "").isEmpty() && process(document, "ebms").isEmpty()) {
      throw new WSSecurityException(WSSecurityException.ErrorCode.FAILED_AUTHENTICATION);
    }
    for (WSSecurityEngineResult result : process(document, null)) {
      boolean signed = result.get(WSSecurityEngineResult.TAG_ACTION).equals(WSConstants.SIGN);
      if (result.get(WSSecurityEngineResult.TAG_DATA_REF_URIS) instanceof List<?> references) {
        for (Object each : references) {
          var reference = (WSDataRef) each;
          put(signed ? "signed" : "decrypted",
              reference.isAttachment() ? reference.getWsuId() : path(reference.getProtectedElement()));
        }
      }
    }
    putMessage(document);
  }

  List<WSSecurityEngineResult> process(Document document, String role) throws Exception {
    var data = new RequestData();
    data.setActor(role);
    data.setSigVerCrypto(crypto());
    data.setDecCrypto(crypto());
    data.setCallbackHandler(this::handle);
    data.setAttachmentCallbackHandler(this::handle);
    var result = new WSSecurityEngine().processSecurityHeader(document, data);
    return result == null ? List.of() : result.getResults();
  }

  static String path(Node node) {
    return (node.getParentNode() instanceof Element parent ? path(parent) + "/" : "") + node.getLocalName();
  }

  void canonicalize(Document document) throws Exception {
    Node apex = document;
    NodeList elements = document.getElementsByTagName("*");
    for (int i = 0; i < elements.getLength(); i++) {
      if (((Element) elements.item(i)).getAttribute("id").equals(text("id", null))) {
        apex = elements.item(i);
      }
    }
    var out = new ByteArrayOutputStream();
    Canonicalizer.getInstance(Canonicalizer.ALGO_ID_C14N_EXCL_OMIT_COMMENTS).canonicalizeSubtree(apex, text("prefixes", ""), out);
    put("envelope", out.toByteArray());
  }

  void validate(Document document) throws Exception {
    var schemas = SchemaFactory.newInstance(XMLConstants.W3C_XML_SCHEMA_NS_URI);
    schemas.setProperty(XMLConstants.ACCESS_EXTERNAL_SCHEMA, "file");
    schemas.setProperty(XMLConstants.ACCESS_EXTERNAL_DTD, "file");
    Node messaging = document.getElementsByTagNameNS(EBMS, "Messaging").item(0);
    schemas.newSchema(new File(text("schema", ""))).newValidator().validate(new DOMSource(messaging));
  }

  // WSS4J reads each stream once, and only checks a GCM tag when its result is read to the end.
  void handle(Callback[] callbacks) throws IOException {
    for (Callback callback : callbacks) {
      if (callback instanceof WSPasswordCallback asked) {
        asked.setPassword(asked.getUsage() == WSPasswordCallback.USERNAME_TOKEN ? text("password", "") : KEY_PASSWORD);
      } else if (callback instanceof AttachmentRequestCallback asked) {
        var found = new ArrayList<Attachment>();
        parts.forEach((id, part) -> {
          if (asked.getAttachmentId().equals("Attachments") || asked.getAttachmentId().equals(id)) {
            var attachment = new Attachment();
            attachment.setId(id);
            attachment.setMimeType(part.type());
            attachment.setSourceStream(new ByteArrayInputStream(part.content()));
            found.add(attachment);
          }
        });
        asked.setAttachments(found);
      } else if (callback instanceof AttachmentResultCallback result) {
        Attachment attachment = result.getAttachment();
        parts.put(result.getAttachmentId(), new Part(attachment.getMimeType(), attachment.getSourceStream().readAllBytes()));
      }
    }
  }

  Merlin crypto() throws Exception {
    var store = KeyStore.getInstance("JKS");
    store.load(null, null);
    if (request.containsKey("key")) {
      var key = KeyFactory.getInstance("RSA").generatePrivate(new PKCS8EncodedKeySpec(request.get("key")));
      store.setKeyEntry("own", key, KEY_PASSWORD.toCharArray(), new Certificate[] {certificate("own")});
    }
    if (request.containsKey("peer")) {
      store.setCertificateEntry("peer", certificate("peer"));
    }
    var crypto = new Merlin();
    crypto.setKeyStore(store);
    return crypto;
  }

  Certificate certificate(String name) throws Exception {
    return CertificateFactory.getInstance("X.509").generateCertificate(new ByteArrayInputStream(request.get(name)));
  }

  static Document parse(byte[] xml) throws Exception {
    var factory = DocumentBuilderFactory.newDefaultNSInstance();
    factory.setFeature("http://apache.org/xml/features/disallow-doctype-decl", true);
    return factory.newDocumentBuilder().parse(new ByteArrayInputStream(xml));
  }

  void putMessage(Document document) throws Exception {
    var out = new ByteArrayOutputStream();
    TransformerFactory.newDefaultInstance().newTransformer().transform(new DOMSource(document), new StreamResult(out));
    put("envelope", out.toByteArray());
    parts.forEach((id, part) -> {
      put("partID", id);
      put("partType", part.type());
      put("part", part.content());
    });
  }

  String text(String name, String otherwise) {
    byte[] value = request.get(name);
    return value == null || value.length == 0 ? otherwise : new String(value, UTF_8);
  }

  // "none" leaves an algorithm unstated in the message.
  String algorithm(String name, String otherwise) {
    return text(name, "").equals("none") ? null : text(name, otherwise);
  }

  void put(String name, String value) {
    put(name, value.getBytes(UTF_8));
  }

  void put(String name, byte[] value) {
    answer.append(' ').append(name).append(':').append(Base64.getEncoder().encodeToString(value));
  }
}
