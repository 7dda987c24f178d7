package ebms

import (
	"strings"

	"github.com/relay/relay/internal/as4/wssec"
	"github.com/relay/relay/internal/as4/xmltree"
)

const core = "http://docs.oasis-open.org/ebxml-msg/ebms/v3.0/ns/core/200704/"

var (
	soap12   = xmltree.Namespace{Prefix: "env", URI: "http://www.w3.org/2003/05/soap-envelope"}
	soap11   = xmltree.Namespace{URI: "http://schemas.xmlsoap.org/soap/envelope/"}
	eb       = xmltree.Namespace{Prefix: "eb", URI: core}
	ebbp     = xmltree.Namespace{Prefix: "ebbp", URI: "http://docs.oasis-open.org/ebxml-bp/ebbp-signals-2.0"}
	multihop = xmltree.Namespace{URI: "http://docs.oasis-open.org/ebxml-msg/ns/ebms/v3.0/multihop/200902/"}
	// The examples of the AS4 profile spell it differently.
	multihopVariant = xmltree.Namespace{URI: "http://docs.oasis-open.org/ebxml-msg/ebms/v3.0/ns/multihop/200902/"}
	addressing      = xmltree.Namespace{URI: "http://www.w3.org/2005/08/addressing"}
	phase4          = xmltree.Namespace{Prefix: "wrapper", URI: "urn:fdc:com.helger.phase4:ns:wrapper"}
)

// authorizationRole marks the Security header that holds the password for a pull.
const authorizationRole = "ebms"

// An envelope holds the elements that count, each found by its position alone. A signature is
// only good if it covers these very nodes.
type envelope struct {
	soap                    xmltree.Namespace
	root, body              *xmltree.Element
	messaging, routing      *xmltree.Element
	security, authorization *xmltree.Element
	ids                     wssec.IDs
}

func readEnvelope(data []byte) (*envelope, error) {
	root, err := xmltree.Parse(data)
	if err != nil {
		return nil, orCode(err, InvalidHeader, "the envelope")
	}
	e := &envelope{soap: soap12, root: root}
	if root.Is(soap11, "Envelope") {
		e.soap = soap11
	} else if !root.Is(soap12, "Envelope") {
		return nil, Errorf(InvalidHeader, "the document is not a SOAP envelope")
	}
	var header *xmltree.Element
	for child := range root.Elements() {
		switch {
		case child.Is(e.soap, "Header") && header == nil && e.body == nil:
			header = child
		case child.Is(e.soap, "Body") && e.body == nil:
			e.body = child
		default:
			return nil, Errorf(InvalidHeader, "the envelope holds an unexpected %.64s", child.Local)
		}
	}
	if e.body == nil {
		return nil, Errorf(InvalidHeader, "the envelope has no Body")
	}
	for block := range header.Elements() {
		if err := e.take(block); err != nil {
			return nil, err
		}
	}
	return e, e.index()
}

func (e *envelope) index() (err error) {
	e.ids, err = wssec.Index(e.root, e.body)
	return orCode(err, InvalidHeader, "the envelope")
}

func (e *envelope) take(block *xmltree.Element) error {
	role := block.AttrIn(e.soap, "role") + block.AttrIn(e.soap, "actor")
	ours := role == "" || role == soap12.URI+"/role/next" || role == soap12.URI+"/role/ultimateReceiver" ||
		role == "http://schemas.xmlsoap.org/soap/actor/next"
	must := block.AttrIn(e.soap, "mustUnderstand")
	var place **xmltree.Element
	switch {
	case block.Is(eb, "Messaging"):
		place = &e.messaging
	case block.Is(multihop, "RoutingInput"), block.Is(multihopVariant, "RoutingInput"):
		place = &e.routing
	case block.Is(wssec.WSSE, "Security") && ours:
		place = &e.security
	case block.Is(wssec.WSSE, "Security") && role == authorizationRole:
		place = &e.authorization
	case ours && (must == "true" || must == "1") && block.URI != addressing.URI:
		return Errorf(FeatureNotSupported, "the header %.64s of %.200q must be understood, and is not", block.Local, block.URI)
	default:
		return nil
	}
	if *place != nil {
		return Errorf(InvalidHeader, "the envelope has two %s headers", block.Local)
	}
	*place = block
	return nil
}

func (e *envelope) fault() *Fault {
	fault := e.body.Child(e.soap, "Fault")
	if fault == nil {
		return nil
	}
	code, reason := fault.Child(soap12, "Code").Child(soap12, "Value"), fault.Child(soap12, "Reason").Child(soap12, "Text")
	if e.soap == soap11 {
		code, reason = fault.Child(xmltree.Namespace{}, "faultcode"), fault.Child(xmltree.Namespace{}, "faultstring")
	}
	name := code.Value()
	return &Fault{Code: name[strings.IndexByte(name, ':')+1:], Reason: reason.Value()}
}
