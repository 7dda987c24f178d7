package convert

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

func message(contentType, contentEncoding, body string) *link.Message {
	payload := link.Bytes([]byte(body))
	return &link.Message{Payload: payload, Envelope: hop.Envelope{
		ContentType: contentType, ContentEncoding: contentEncoding, Size: payload.Size(), Digest: payload.Digest(),
	}}
}

func gzipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return out.String()
}

func converter(t *testing.T, assumed string) link.Converter {
	options := Options{Gunzip: true, UTF8: true, MaxSize: 8 << 20}
	if assumed != "" {
		var err error
		if options.Charset, err = LookUp(assumed); err != nil {
			t.Fatal(err)
		}
	}
	return New(options)
}

func TestRecipientGetsUTF8AndATrueDescription(t *testing.T) {
	const plain = "text/plain; charset=utf-8"
	for name, c := range map[string]struct{ assumed, contentType, encoding, body, want, wantType string }{
		"Latin-1":                {"", "text/plain; charset=ISO-8859-1", "", "Gr\xfc\xdfe", "Grüße", plain},
		"Latin-9":                {"", `Text/Plain; Charset="iso8859_15"`, "", "5 \xa4", "5 €", plain},
		"Windows":                {"", "text/csv; charset=cp1252; header=present", "", "\x80\x93", "€“", "text/csv; charset=utf-8; header=present"},
		"Cyrillic":               {"", "text/plain; charset=windows-1251", "", "\xc4\xe0", "Да", plain},
		"EBCDIC":                 {"", "application/EDIFACT; charset=IBM037", "", "\xe4\xd5\xc2\x4e", "UNB+", "application/edifact; charset=utf-8"},
		"EBCDIC with euro":       {"", "text/plain; charset=cp1140", "", "\x9f", "€", plain},
		"EBCDIC assumed":         {"IBM-1047", "", "", "\xad\xf1\xbd", "[1]", ""},
		"UTF-16 marked":          {"", "text/plain; charset=utf-16", "", "\xff\xfeA\x00\x3d\xd8\x00\xde", "A😀", plain},
		"UTF-16 unmarked":        {"", "text/plain; charset=utf-16", "", "\x00A\x00\xe9", "Aé", plain},
		"UTF-16 from Windows":    {"", "text/plain; charset=utf-16", "", "A\x00\xe9\x00", "Aé", plain},
		"Cyrillic from Windows":  {"", "text/plain; charset=utf-16", "", "\x2f\x04 \x00\x2f\x04", "Я Я", plain},
		"a true U+FFFD":          {"", "text/plain; charset=utf-16be", "", "\xff\xfd", "\uFFFD", plain},
		"mark beats label":       {"", "text/plain; charset=latin1", "", "\uFEFFé", "é", plain},
		"label beats assumption": {"IBM037", "text/plain; charset=latin1", "", "\xe9", "é", plain},
		"JSON is not assumed":    {"latin1", "application/json", "", `"é"`, `"é"`, "application/json"},
		"empty":                  {"", "text/plain; charset=utf-16", "", "", "", plain},
		"gzip, then text":        {"", "text/plain; charset=latin1", "GZIP", gzipped("\xe9"), "é", plain},
		"gzip twice":             {"", "application/pdf", "gzip, x-gzip", gzipped(gzipped("\xff")), "\xff", "application/pdf"},
		"gzip members":           {"", "text/plain", "gzip", gzipped("a") + gzipped("b"), "ab", plain},
		"gzip as the type":       {"latin1", "application/gzip", "", gzipped("\xff"), "\xff", "application/octet-stream"},
		"binary":                 {"latin1", "application/octet-stream", "", "\xff", "\xff", "application/octet-stream"},
		"binary with a charset":  {"", "application/pdf;charset=latin1", "", "\xff", "\xff", "application/pdf;charset=latin1"},
		"XML by declaration": {"", "application/xml", "", "<?xml version='1.0' encoding='ISO-8859-1'?><a>\xe9</a>",
			"<?xml version='1.0' encoding='UTF-8'?><a>é</a>", "application/xml; charset=utf-8"},
		"XML by label": {"", "text/xml; charset=cp1252", "", "<?xml version=\"1.0\" encoding=\"latin1\"?>\x80",
			`<?xml version="1.0" encoding="UTF-8"?>€`, "text/xml; charset=utf-8"},
		"XML in EBCDIC": {"", "text/xml", "", "\x4c\x6f\xa7\x94\x93\x40\x85\x95\x83\x96\x84\x89\x95\x87\x7e\x7d\x83\x97\xf0\xf3\xf7\x7d\x6f\x6e",
			"<?xml encoding='UTF-8'?>", "text/xml; charset=utf-8"},
	} {
		t.Run(name, func(t *testing.T) {
			m := message(c.contentType, c.encoding, c.body)
			if err := converter(t, c.assumed)(t.Context(), m); err != nil {
				t.Fatal(err)
			}
			got, _ := link.ReadAll(m.Payload)
			if string(got) != c.want || m.ContentType != c.wantType || m.ContentEncoding != "" {
				t.Errorf("got %q as %q, encoding %q; want %q as %q", got, m.ContentType, m.ContentEncoding, c.want, c.wantType)
			}
			if m.Size != int64(len(got)) || m.Digest != sha256.Sum256(got) {
				t.Error("size or digest does not describe the result")
			}
		})
	}
}

func TestWhatCannotBeConvertedFailsAndIsUnchanged(t *testing.T) {
	for name, c := range map[string]struct{ contentType, encoding, body, want string }{
		"undefined byte":  {"text/plain; charset=windows-1252", "", "a\x81", "not valid windows-1252"},
		"beyond ASCII":    {"text/plain; charset=ascii", "", "\xe9", "not valid ascii"},
		"late bad byte":   {"text/plain", "", strings.Repeat("a", 2<<20) + "\xe9", "not valid UTF-8"},
		"lone surrogate":  {"text/plain; charset=utf-16be", "", "\xd8\x3d\x00A", "surrogate"},
		"no byte order":   {"text/plain; charset=utf-16", "", "\x5c\x71\x75\x30\x30\x00\x4e\x00\x90\xce", "byte order"},
		"odd length":      {"text/plain; charset=utf-16le", "", "A\x00B", "ends within"},
		"UTF-32":          {"text/plain", "", "\xff\xfe\x00\x00A\x00\x00\x00", "UTF-32"},
		"unknown charset": {"text/plain; charset=klingon", "", "a", `"klingon" is not supported`},
		"broken type":     {"text/plain; charset", "", "a", "content type"},
		"not gzip":        {"text/plain", "gzip", "this is plain text", "not whole gzip"},
		"cut gzip":        {"image/png", "gzip", strings.TrimSuffix(gzipped("abc"), "\x00"), "not whole gzip"},
		"cut gzip text":   {"text/plain", "gzip", gzipped("abc")[:14], "not whole gzip"},
		"bomb":            {"image/png", "gzip", gzipped(strings.Repeat("\x00", 8<<20+1)), "max_size of 8388608"},
		"other encoding":  {"text/plain; charset=latin1", "br", "a", `"br"`},
	} {
		t.Run(name, func(t *testing.T) {
			m := message(c.contentType, c.encoding, c.body)
			before := *m
			err := converter(t, "")(t.Context(), m)
			if hop.CodeOf(err) != hop.ConversionFailed || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want ConversionFailed with %q", err, c.want)
			}
			if m.Payload != before.Payload || m.ContentType != before.ContentType || m.Digest != before.Digest {
				t.Error("the message was changed")
			}
		})
	}
}

func TestLargeResultIsStreamedFromAnyOffset(t *testing.T) {
	want := strings.Repeat("é😀", 300_000)
	m := message("text/plain; charset=utf-16be", "gzip", gzipped(strings.Repeat("\x00\xe9\xd8\x3d\xde\x00", 300_000)))
	if err := converter(t, "")(t.Context(), m); err != nil {
		t.Fatal(err)
	}
	if _, inMemory := m.Payload.Bytes(); inMemory || m.Size != int64(len(want)) || m.Digest != sha256.Sum256([]byte(want)) {
		t.Fatalf("in memory: %t; size %d, want %d; or the digest is wrong", inMemory, m.Size, len(want))
	}
	for _, offset := range []int64{0, 1_000_001, m.Size} {
		r, err := m.Payload.Open(offset)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := io.ReadAll(r); err != nil || string(got) != want[offset:] {
			t.Errorf("from %d: %d bytes, %v", offset, len(got), err)
		}
		r.Close()
	}
}

func TestResultThatChangedIsNotGivenOutWhole(t *testing.T) {
	stored := bytes.Repeat([]byte("a"), 2<<20)
	m := &link.Message{Payload: link.Bytes(stored)}
	if err := converter(t, "latin1")(t.Context(), m); err != nil {
		t.Fatal(err)
	}
	stored[5000] = 'b'
	if got, err := link.ReadAll(m.Payload); hop.CodeOf(err) != hop.Damaged {
		t.Errorf("read %d bytes with %v, want Damaged", len(got), err)
	}
}

type unreadable struct {
	link.Payload
	err error
}

func (u unreadable) Open(int64) (io.ReadCloser, error) {
	return io.NopCloser(iotest.ErrReader(u.err)), nil
}

func TestDiskFaultIsNotBlamedOnTheContent(t *testing.T) {
	fault := errors.New("input/output error")
	m := message("text/plain", "gzip", "")
	m.Payload = unreadable{m.Payload, fault}
	if err := converter(t, "")(t.Context(), m); !errors.Is(err, fault) || hop.CodeOf(err) != "" {
		t.Errorf("got %v", err)
	}
}
