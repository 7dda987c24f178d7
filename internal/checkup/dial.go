package checkup

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
)

// MendDial says what to do about a failure to connect to what is set at addressKey, with the TLS at tlsKey.
func MendDial(err error, addressKey, tlsKey string) string {
	operation, _ := errors.AsType[*net.OpError](err)
	switch {
	case errors.As(err, new(x509.UnknownAuthorityError)):
		return fmt.Sprintf("put the authority that signed its certificate in %s.ca, or have it send its whole chain", tlsKey)
	case errors.As(err, new(x509.HostnameError)):
		return fmt.Sprintf("dial a name that its certificate has, or set %s.server_name to one", tlsKey)
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return "have its certificate renewed, and check both clocks"
	case errors.As(err, new(tls.RecordHeaderError)):
		return fmt.Sprintf("that port does not speak TLS: check %s", addressKey)
	case operation != nil && operation.Op == "remote error":
		return fmt.Sprintf("it refuses the handshake: give a certificate that it trusts in %s.cert and key", tlsKey)
	case errors.As(err, new(*net.DNSError)):
		return fmt.Sprintf("check the host's name in %s, and this machine's DNS", addressKey)
	}
	return fmt.Sprintf("check that it runs, that %s is right, whether it needs TLS, and that no firewall or proxy is in the way", addressKey)
}
