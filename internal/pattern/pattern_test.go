package pattern

import "testing"

func TestMatch(t *testing.T) {
	for _, c := range []struct {
		list List
		name string
		want bool
	}{
		{List{"erp"}, "erp", true},
		{List{"erp"}, "erp2", false},
		{List{"erp*"}, "erp", true},
		{List{"*"}, "a/b", true},
		{List{"a*b*c"}, "a-c-b-c", true},
		{List{"ab*ba"}, "aba", false},
		{List{"a?[b]"}, "a?[b]", true},
		{List{"*", "!hr*"}, "hr-pay", false},
		{List{"!hr*", "*"}, "hr-pay", false},
		{List{"!hr*"}, "erp", false},
		{nil, "erp", false},
	} {
		if got := c.list.Match(c.name); got != c.want {
			t.Errorf("%q matches %q: got %v", c.list, c.name, got)
		}
	}
}

func TestMeets(t *testing.T) {
	for _, c := range []struct {
		list    List
		pattern Pattern
		want    bool
	}{
		{List{"erp"}, "e*", true},
		{List{"e*"}, "erp", true},
		{List{"erp"}, "epr", false},
		{List{"eu-*"}, "*-bulk", true},
		{List{"eu-*"}, "us-*", false},
		{List{"*-in"}, "*-out", false},
		{List{"*", "!hr*"}, "hr-*", false},
		{List{"*", "!hr-pay"}, "hr-*", true},
		{nil, "*", false},
	} {
		if got := c.list.Meets(c.pattern); got != c.want {
			t.Errorf("%q meets %q: %t", c.list, c.pattern, got)
		}
	}
}
