package api

import (
	"encoding/xml"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/relay/relay/internal/engine"
)

// A continuityRule is one property with its value.
type continuityRule struct {
	XMLName  xml.Name
	Property string `xml:"property,attr"`
	Value    string `xml:",chardata"`
}

// parseContinuity reads a policy that is a JSON object, or XML in a JSON string. It returns nil if there is none.
func parseContinuity(value jsontext.Value) (engine.Continuity, error) {
	if len(value) == 0 || value.Kind() == 'n' {
		return nil, nil
	}
	var object map[string]string
	var text string
	if json.Unmarshal(value, &text) == nil {
		rules, err := parseContinuityXML(text)
		if err != nil {
			return nil, err
		}
		return continuityOf(rules)
	}
	if json.Unmarshal(value, &object) != nil {
		return nil, invalid(`continuity must be an object such as {"ConsumerReference":"Atomic"}, or a string that holds the policy's XML`)
	}
	var rules []continuityRule
	for _, property := range slices.Sorted(maps.Keys(object)) {
		rules = append(rules, continuityRule{Property: property, Value: object[property]})
	}
	return continuityOf(rules)
}

func parseContinuityXML(text string) ([]continuityRule, error) {
	var policy struct {
		XMLName xml.Name         `xml:"SubscriptionContinuityPolicy"`
		Rules   []continuityRule `xml:",any"`
	}
	decoder := xml.NewDecoder(strings.NewReader(text))
	// JSON has already made it UTF-8, whatever its declaration says.
	decoder.CharsetReader = func(_ string, r io.Reader) (io.Reader, error) { return r, nil }
	if err := decoder.Decode(&policy); err != nil {
		return nil, invalid("continuity is not a <SubscriptionContinuityPolicy> in XML: %.200v", err)
	}
	if !errors.Is(decoder.Decode(new(struct{})), io.EOF) {
		return nil, invalid("continuity goes on after </SubscriptionContinuityPolicy>")
	}
	for _, rule := range policy.Rules {
		if rule.XMLName.Local != "Continuity" {
			return nil, invalid("continuity has the element <%.64s>; only <Continuity> is known", rule.XMLName.Local)
		}
	}
	return policy.Rules, nil
}

func continuityOf(rules []continuityRule) (engine.Continuity, error) {
	properties := []string{engine.ConsumerReference, engine.FilterProperty, engine.SubscriptionPolicy, engine.AllDefault}
	policy := engine.Continuity{}
	for _, rule := range rules {
		property, value := rule.Property, strings.TrimSpace(rule.Value)
		if property == "default" {
			property = engine.AllDefault
		}
		switch {
		case !slices.Contains(properties, property):
			return nil, invalid("continuity names the property %.64q; it must be one of %s", property, strings.Join(properties, ", "))
		case policy[property] != "":
			return nil, invalid("continuity names the property %s twice", property)
		case value != engine.Atomic && value != engine.Unconstrained:
			return nil, invalid("the continuity of %s is %.64q; it must be Atomic or Unconstrained", property, value)
		}
		policy[property] = value
	}
	return policy, nil
}
