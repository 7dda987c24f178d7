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
type continuityRule struct{ Property, Value string }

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

// continuityElements are the elements of the policy, by their depth.
var continuityElements = []string{"SubscriptionContinuityPolicy", "Continuity"}

// parseContinuityXML goes by tokens, since decoding into a struct would pass over a value in the wrong
// place, and leave its property Unconstrained.
func parseContinuityXML(text string) (rules []continuityRule, err error) {
	const form = `the policy's XML is <SubscriptionContinuityPolicy><Continuity property="Filter">Atomic</Continuity>…</SubscriptionContinuityPolicy>`
	decoder := xml.NewDecoder(strings.NewReader(strings.TrimPrefix(text, byteOrderMark)))
	// JSON has already made it UTF-8, whatever its declaration says.
	decoder.CharsetReader = func(_ string, r io.Reader) (io.Reader, error) { return r, nil }
	for depth, ended := 0, false; ; {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) && ended {
			return rules, nil
		} else if err != nil {
			return nil, invalid("continuity is malformed: %.200v; %s", err, form)
		}
		switch token := token.(type) {
		case xml.StartElement:
			if ended || depth == len(continuityElements) || token.Name.Local != continuityElements[depth] {
				return nil, invalid("continuity has <%.64s> where it does not belong; %s", token.Name.Local, form)
			}
			if depth++; depth == len(continuityElements) {
				named := slices.DeleteFunc(token.Attr, func(a xml.Attr) bool { return a.Name.Local != "property" })
				if len(named) != 1 {
					return nil, invalid("each <Continuity> names one property; %s", form)
				}
				rules = append(rules, continuityRule{Property: named[0].Value})
			}
		case xml.EndElement:
			depth--
			ended = depth == 0
		case xml.CharData:
			if depth == len(continuityElements) {
				rules[len(rules)-1].Value += string(token)
			} else if stray := strings.TrimSpace(string(token)); stray != "" {
				return nil, invalid("continuity has %.64q outside a <Continuity>; %s", stray, form)
			}
		}
	}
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
