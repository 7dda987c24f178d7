package filter

import (
	"regexp"
	"regexp/syntax"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
)

// CEL prices a call only once it has returned, and prices comparing two large values as little. So
// tame passes the operands of such calls through these functions, which return them as they are. Their
// price is that of the work to come, and stops a filter before it begins what it cannot afford.
const (
	weighed  = "@weighed"  // a value that is compared, or used as a key
	listed   = "@listed"   // what is gone through if it is a list: the right side of "in", and both sides of "+"
	scanned  = "@scanned"  // the text for a regular expression, with that one's number of steps
	compiled = "@compiled" // a regular expression that is not a literal
)

// flattened copies the sum of two lists, which CEL keeps as a pair. In a sum of sums, every element
// would otherwise take ever longer to reach.
const flattened = "@flattened"

func flatten(v ref.Val) ref.Val {
	list, isList := v.(traits.Lister)
	if !isList {
		return v
	}
	var elements []ref.Val
	for each := list.Iterator(); each.HasNext() == types.True; {
		elements = append(elements, each.Next())
	}
	return types.NewRefValList(types.DefaultTypeAdapter, elements)
}

// lean returns a regular expression that matches the same, but does not begin with ^. For one that does, Go copies
// each class of characters into every step, and ^\pL{400}$ takes 3 MB. Any other value is returned as it is.
func lean(v ref.Val) ref.Val {
	pattern, _ := v.(types.String)
	if !strings.Contains(string(pattern), "^") && !strings.Contains(string(pattern), `\A`) || patternCost(string(pattern)) > maxCost {
		return v
	}
	if _, err := syntax.Parse(string(pattern), syntax.Perl); err != nil {
		return v
	}
	return "(?:)" + pattern
}

// What one of CEL's units pays for.
const (
	valuesPerUnit     = 40
	bytesPerValue     = 256
	regexStepsPerUnit = 1000
	textBytesPerUnit  = 100
)

// pricedFunctions declares the functions. No filter can spell their names.
func pricedFunctions() (options []cel.EnvOption) {
	value := cel.TypeParamType("T")
	for _, name := range []string{weighed, listed} {
		same := cel.UnaryBinding(func(v ref.Val) ref.Val { return v })
		options = append(options, cel.Function(name, cel.Overload(name, []*cel.Type{value}, value, same)))
	}
	first := cel.BinaryBinding(func(v, _ ref.Val) ref.Val { return v })
	return append(options,
		cel.Function(compiled, cel.Overload(compiled, []*cel.Type{value}, value, cel.UnaryBinding(lean))),
		cel.Function(scanned, cel.Overload(scanned, []*cel.Type{value, cel.IntType}, value, first)),
		cel.Function(flattened, cel.Overload(flattened, []*cel.Type{value}, value, cel.UnaryBinding(flatten))),
	)
}

// readsText reports whether a function may go through the whole of a text. CEL prices most such calls at one unit.
func readsText(function string) bool {
	switch function {
	case overloads.Size, overloads.Contains, operators.Add,
		overloads.TypeConvertInt, overloads.TypeConvertUint, overloads.TypeConvertDouble, overloads.TypeConvertBool,
		overloads.TypeConvertString, overloads.TypeConvertBytes, overloads.TypeConvertTimestamp, overloads.TypeConvertDuration:
		return true
	}
	return takesZone(function)
}

// takesZone reports whether a function gives a part of a time, such as getHours.
func takesZone(function string) bool { return strings.HasPrefix(function, "get") }

// zoneCost is for the file that CEL reads at every call with the name of a zone. A name that is no
// zone's is looked for in several places, and can be that of a large file.
func zoneCost(zone, result ref.Val) uint64 {
	const found, notFound = 100, 5000
	name, _ := zone.(types.String)
	switch {
	case name == "" || name == "UTC" || name == "Local" || strings.Contains(string(name), ":"):
		return 0
	case types.IsError(result):
		return notFound
	}
	return found
}

// textLength is the number of bytes in a string or in bytes. It is 0 for any other value.
func textLength(v ref.Val) uint64 {
	switch v := v.(type) {
	case types.String:
		return uint64(len(v))
	case types.Bytes:
		return uint64(len(v))
	case *types.Optional:
		if v.HasValue() {
			return textLength(v.GetValue())
		}
	}
	return 0
}

// textCost is the cost of a call that reads or compares texts. It is nil for any other, which CEL prices.
func textCost(function string, args []ref.Val) *uint64 {
	var total uint64
	for _, arg := range args {
		total += textLength(arg)
	}
	if total == 0 {
		return nil
	}
	switch function {
	case operators.Equals, operators.NotEquals, operators.Less, operators.LessEquals, operators.Greater, operators.GreaterEquals:
		// CEL would count the characters of both sides, which takes far longer than comparing them.
		return new(1 + min(textLength(args[0]), textLength(args[1]))/textBytesPerUnit)
	case overloads.Contains:
		// CEL's price is the product of the lengths, which is too low only if one is zero.
		if textLength(args[0]) > 0 && textLength(args[1]) > 0 {
			return nil
		}
	}
	if readsText(function) {
		return new(1 + total/textBytesPerUnit)
	}
	return nil
}

// prices gives CEL the cost of the functions above, and of calls on texts.
type prices struct{}

func (prices) CallCost(function, _ string, args []ref.Val, result ref.Val) *uint64 {
	var units uint64
	switch function {
	case weighed:
		units = weight(args[0])
	case listed:
		// A map is not gone through, but looked up.
		if _, isList := args[0].(traits.Lister); isList {
			units = weight(args[0])
		}
	case scanned:
		text, _ := args[0].(types.String)
		steps, _ := args[1].(types.Int)
		units = uint64(len(text)) * uint64(steps) / regexStepsPerUnit
	case compiled:
		pattern, _ := args[0].(types.String)
		units = patternCost(string(pattern))
	case flattened:
		// Its operands have paid.
	default:
		cost := textCost(function, args)
		if cost != nil && takesZone(function) {
			*cost += zoneCost(args[len(args)-1], result)
		}
		return cost
	}
	return &units
}

// weight is the cost of going through a value. It stops counting once that is over the limit, because
// a value that holds the same list many times can be far larger than the memory it takes.
func weight(v ref.Val) uint64 {
	s := scale{}
	s.add(v)
	return s.values / valuesPerUnit
}

type scale struct{ values uint64 }

func (s *scale) full() bool { return s.values/valuesPerUnit > maxCost }

func (s *scale) add(v ref.Val) {
	s.values++
	switch v := v.(type) {
	case types.String:
		s.values += uint64(len(v)) / bytesPerValue
	case types.Bytes:
		s.values += uint64(len(v)) / bytesPerValue
	case *types.Optional:
		if v.HasValue() {
			s.add(v.GetValue())
		}
	case traits.Iterable:
		entries, isMap := v.(traits.Mapper)
		for each := v.Iterator(); !s.full() && each.HasNext() == types.True; {
			element := each.Next()
			s.add(element)
			if isMap && !s.full() {
				s.add(entries.Get(element))
			}
		}
	}
}

var (
	ignoresCase = regexp.MustCompile(`\(\?[a-zA-Z-]*i`)
	// Go folds the case of a range one letter at a time, and builds a Unicode class range by range.
	wideRange    = regexp.MustCompile(`-(\\x\{|[^\x00-\x{7FF}])`)
	unicodeClass = regexp.MustCompile(`\\[pP]`)
)

// patternCost is the cost of compiling a regular expression.
func patternCost(pattern string) uint64 {
	const perByte, perClass, perFoldedRange = 2, 250, 5000
	units := len(pattern) * perByte
	if units > maxCost {
		return uint64(units)
	}
	units += perClass * len(unicodeClass.FindAllStringIndex(pattern, -1))
	if ignoresCase.MatchString(pattern) {
		units += perFoldedRange * len(wideRange.FindAllStringIndex(pattern, -1))
	}
	if units > maxCost {
		return uint64(units)
	}
	if parsed, err := syntax.Parse(pattern, syntax.Perl); err == nil {
		units += unrolled(parsed)
	}
	return uint64(units)
}

// unrolled is about how many steps a regular expression has once its repeats are written out.
func unrolled(re *syntax.Regexp) int {
	steps := 1
	if re.Op == syntax.OpLiteral {
		steps = len(re.Rune)
	}
	for _, part := range re.Sub {
		steps += unrolled(part)
	}
	if re.Op == syntax.OpRepeat {
		steps *= max(re.Min, re.Max, 1)
	}
	return steps
}
