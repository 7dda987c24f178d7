package ebms

import (
	"cmp"
	"strings"
)

// dropDefinedProperties removes the part properties that AS4 defines, since a reader would believe them over
// those that Pack writes. They only fill in what the content type leaves open.
func (p *Part) dropDefinedProperties() {
	var mediaType, charset string
	var others []Property
	for _, property := range p.Properties {
		// Some gateways read these names in any case.
		switch name := strings.TrimSpace(property.Name); {
		case strings.EqualFold(name, mimeTypeProperty):
			mediaType = property.Value
		case strings.EqualFold(name, charsetProperty):
			charset = property.Value
		case !strings.EqualFold(name, compressionProperty):
			others = append(others, property)
		}
	}
	p.Properties = others
	p.ContentType = cmp.Or(p.ContentType, mediaType)
	if _, own := withoutCharset(p.ContentType); own == "" {
		p.ContentType = withCharset(p.ContentType, charset)
	}
}
