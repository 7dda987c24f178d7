package ebms

import (
	"mime"
	"strings"
)

const (
	soapType   = "application/soap+xml"
	gzipType   = "application/gzip"
	binaryType = "application/octet-stream"
	xmlType    = "application/xml"
)

// parseMediaType also takes the unquoted values with "/" or "=" in them that gateways send.
func parseMediaType(header string) (mediaType string, parameters map[string]string) {
	mediaType, parameters, err := mime.ParseMediaType(header)
	if err == nil {
		return mediaType, parameters
	}
	fields := strings.Split(header, ";")
	parameters = map[string]string{}
	for _, field := range fields[1:] {
		if name, value, ok := strings.Cut(field, "="); ok {
			parameters[strings.ToLower(strings.TrimSpace(name))] = strings.Trim(value, "\" \t")
		}
	}
	return strings.ToLower(strings.TrimSpace(fields[0])), parameters
}

func withCharset(contentType, charset string) string {
	if contentType == "" || charset == "" {
		return contentType
	}
	mediaType, parameters := parseMediaType(contentType)
	parameters["charset"] = charset
	if joined := mime.FormatMediaType(mediaType, parameters); joined != "" {
		return joined
	}
	return contentType
}

func withoutCharset(contentType string) (rest, charset string) {
	mediaType, parameters := parseMediaType(contentType)
	charset = parameters["charset"]
	delete(parameters, "charset")
	if rest = mime.FormatMediaType(mediaType, parameters); rest == "" || charset == "" {
		return contentType, ""
	}
	return rest, charset
}
