package as4

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/as4/ebms"
)

// The envelope's properties that hold what ebMS has and the envelope lacks.
const (
	ownPrefix              = "as4-"
	serviceProperty        = "as4-service"
	serviceTypeProperty    = "as4-service-type"
	actionProperty         = "as4-action"
	listProperty           = "as4-properties"
	routingProperty        = "as4-routing-input"
	crossingsProperty      = "as4-crossings"
	contentIDProperty      = "as4-content-id"
	filenameProperty       = "as4-filename"
	partPropertiesProperty = "as4-part-properties"
)

// The message properties of the four-corner model.
const (
	originalSender     = "originalSender"
	finalRecipient     = "finalRecipient"
	trackingIdentifier = "trackingIdentifier"
)

// cloudEventPrefix begins the message properties that hold a CloudEvent's attributes.
const cloudEventPrefix = "ce-"

// A listed is an ebMS property as JSON, which keeps its letter case, type, place and line breaks.
type listed struct {
	Name  string `json:"name"`
	Type  string `json:"type,omitempty"`
	Value string `json:"value"`
}

func encodeProperties(properties []ebms.Property) string {
	if len(properties) == 0 {
		return ""
	}
	list := make([]listed, len(properties))
	for i, p := range properties {
		list[i] = listed(p)
	}
	return asciiJSON(list)
}

// asciiJSON fits any header.
func asciiJSON[T any](value T) string {
	data, _ := json.Marshal(value) // text cannot fail
	var text strings.Builder
	for _, r := range string(data) {
		if r <= '~' {
			text.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&text, `\u%04x`, unit)
		}
	}
	return text.String()
}

func decodeProperties(where, text string) ([]ebms.Property, error) {
	var list []listed
	if text != "" && (json.Unmarshal([]byte(text), &list) != nil || slices.ContainsFunc(list, func(p listed) bool { return p.Name == "" })) {
		return nil, hop.Errorf(hop.InvalidEnvelope, `%s is not a JSON list of {"name","type","value"}`, where)
	}
	properties := make([]ebms.Property, len(list))
	for i, p := range list {
		properties[i] = ebms.Property(p)
	}
	return properties, nil
}

// envelopeProperties describes a user message. Each of its properties is in the list, and is repeated
// under its own name for recipients and filters, if an envelope allows that name and value.
func envelopeProperties(m *ebms.Message) map[string]string {
	u := m.User
	properties := map[string]string{
		serviceProperty: u.Service.Value, serviceTypeProperty: u.Service.Type, actionProperty: u.Action,
		listProperty: encodeProperties(u.Properties), routingProperty: describeRouting(m.Routing),
	}
	if count := crossings(u.ID); count > 0 {
		properties[crossingsProperty] = strconv.Itoa(count)
	}
	for _, p := range u.Properties {
		name := strings.ToLower(p.Name)
		copied := hop.Envelope{From: "a", To: "b", Properties: map[string]string{name: p.Value}}
		if properties[name] == "" && !strings.HasPrefix(name, ownPrefix) && copied.Validate() == nil {
			properties[name] = p.Value
		}
	}
	return properties
}

// describeRouting shows a RoutingInput, or returns "" if there is none.
func describeRouting(routing *ebms.UserMessage) string {
	if routing == nil {
		return ""
	}
	first := func(p ebms.Party) string {
		if len(p.IDs) == 0 {
			return ""
		}
		return p.IDs[0].Value
	}
	return asciiJSON(map[string]string{
		"from": first(routing.From), "to": first(routing.To), "service": routing.Service.Value, "action": routing.Action, "mpc": routing.MPC,
	})
}

// messageProperties undoes envelopeProperties, and names the two outer corners.
func (s *Settings) messageProperties(e *hop.Envelope) ([]ebms.Property, error) {
	properties, err := decodeProperties("the property "+listProperty, e.Properties[listProperty])
	if err != nil {
		return nil, err
	}
	own := map[string]string{}
	for name, value := range e.CloudEvent {
		own[cloudEventPrefix+name] = value
	}
	maps.Copy(own, e.Properties)
	for _, name := range slices.Sorted(maps.Keys(own)) {
		if !strings.HasPrefix(name, ownPrefix) && !slices.ContainsFunc(properties, func(p ebms.Property) bool { return strings.EqualFold(p.Name, name) }) {
			properties = append(properties, ebms.Property{Name: spelling(name), Value: own[name]})
		}
	}
	if properties, err = s.nameCorner(properties, originalSender, e.From); err != nil {
		return nil, err
	}
	if err := s.checkOriginalSender(properties, e.From); err != nil {
		return nil, err
	}
	return s.nameCorner(properties, finalRecipient, e.To)
}

// checkCorners holds a partner's message for a recipient to the addresses. The same value under another type is somebody else's.
func (s *Settings) checkCorners(from *Partner, u *ebms.UserMessage, to string) error {
	address := s.Addresses[to]
	for _, p := range u.Properties {
		otherType := p.Type != "" && address.Type != "" && p.Type != address.Type
		if isCorner(p, finalRecipient) && sameAddress(p.Value, address.Value) && otherType {
			return hop.Errorf(hop.Forbidden, "the %s %.200q has the type %.200q, but that address is known here with the type %q", finalRecipient, p.Value, p.Type, address.Type)
		}
	}
	return s.checkOriginalSender(u.Properties, from.Name)
}

// checkOriginalSender keeps each address for its own name, and for the gateway that this name is behind.
func (s *Settings) checkOriginalSender(properties []ebms.Property, sender string) error {
	for _, p := range properties {
		if !isCorner(p, originalSender) {
			continue
		}
		for owner, address := range s.Addresses {
			if sameAddress(address.Value, p.Value) && sender != owner && sender != s.Gateways[owner] {
				return hop.Errorf(hop.Forbidden, "the %s %.200q is the address of another name than %q", originalSender, p.Value, sender)
			}
		}
	}
	return nil
}

// isCorner reports whether a reader may take a property for a corner. Readers ignore case in different ways:
// some take the Turkish dotted and dotless i for an i, which strings.EqualFold does not.
func isCorner(p ebms.Property, corner string) bool {
	name := strings.ToLower(strings.ToUpper(strings.TrimSpace(p.Name)))
	return name == strings.ToLower(corner)
}

// sameAddress compares as a gateway does, which reads a value without the white space around it.
func sameAddress(a, b string) bool { return strings.TrimSpace(a) == strings.TrimSpace(b) }

func spelling(name string) string {
	for _, known := range [...]string{originalSender, finalRecipient, trackingIdentifier} {
		if strings.EqualFold(name, known) {
			return known
		}
	}
	return name
}

// nameCorner adds a corner's property unless the message has it. Whoever has an address cannot go by another.
func (s *Settings) nameCorner(properties []ebms.Property, corner, name string) ([]ebms.Property, error) {
	address, fixed := s.Addresses[name]
	named := false
	for i, p := range properties {
		if !isCorner(p, corner) {
			continue
		}
		if named = true; fixed {
			if p.Value != address.Value || cmp.Or(p.Type, address.Type) != address.Type {
				return nil, hop.Errorf(hop.Inconsistent, "%s is %.200q, but the address of %q is %q", corner, p.Value, name, address.Value)
			}
			properties[i].Type = address.Type
		}
	}
	if named {
		return properties, nil
	}
	return append(properties, ebms.Property{Name: corner, Type: address.Type, Value: cmp.Or(address.Value, name)}), nil
}

// FinalRecipients returns the names that a message gives as its finalRecipient.
func (s *Settings) FinalRecipients(e *hop.Envelope) (names []string) {
	properties, _ := s.messageProperties(e) // Admit refuses the message if this fails
	for _, p := range properties {
		if isCorner(p, finalRecipient) {
			names = append(names, s.recipientAt(strings.TrimSpace(p.Value)))
		}
	}
	return names
}

// recipientAt returns the name of a finalRecipient.
func (s *Settings) recipientAt(address string) string {
	for name, known := range s.Addresses {
		if sameAddress(known.Value, address) {
			return name
		}
	}
	return address
}
