package filter

import (
	"fmt"
	"slices"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
)

// maxNesting is how deep loops, lists, maps and optional values may lie in each other. A loop over
// the result of another counts as one more.
const maxNesting = 16

// tame refuses a parsed filter that would take long to compile, and rewrites the others so that
// neither checking nor running them can. CEL's checker cannot be interrupted, so this comes first.
func tame(tree *ast.AST) *cel.Error {
	t := newTamer(tree)
	t.visit(ast.NavigateAST(tree), 0)
	return t.fault
}

type tamer struct {
	tree    *ast.AST
	factory ast.ExprFactory
	lastID  int64
	// patterns is the cost of compiling the regular expressions so far.
	patterns uint64
	fault    *cel.Error
}

func newTamer(tree *ast.AST) *tamer {
	return &tamer{tree: tree, factory: ast.NewExprFactory(), lastID: ast.MaxID(tree)}
}

func (t *tamer) refuse(e ast.Expr, format string, args ...any) {
	if t.fault == nil {
		t.fault = &cel.Error{Location: t.tree.SourceInfo().GetStartLocation(e.ID()), Message: fmt.Sprintf(format, args...)}
	}
}

func (t *tamer) visit(e ast.NavigableExpr, depth int) {
	if nests(e) {
		depth++
	}
	if depth > maxNesting {
		t.refuse(e, "loops, lists and maps are nested or chained more than %d deep", maxNesting)
		return
	}
	for _, child := range e.Children() {
		t.visit(child, depth)
	}
	switch e.Kind() {
	case ast.ComprehensionKind:
		t.tameLoop(e.AsComprehension())
	case ast.CallKind:
		t.tameCall(e)
	case ast.MapKind:
		for _, entry := range e.AsMap().Entries() {
			t.weigh(entry.AsMapEntry().Key())
		}
	}
}

// nests reports whether an expression puts its operands one level deeper in a type.
func nests(e ast.Expr) bool {
	if e.Kind() == ast.CallKind {
		return slices.Contains([]string{"of", "ofNonZeroValue", overloads.TypeConvertType}, e.AsCall().FunctionName())
	}
	return e.Kind() == ast.ComprehensionKind || e.Kind() == ast.ListKind || e.Kind() == ast.MapKind
}

// tameLoop hides the type of a loop's variable from the checker, unless it is plainly a small one.
// Only a variable lets a type be used twice, as in {x: x}, and so double with each loop.
func (t *tamer) tameLoop(loop ast.ComprehensionExpr) {
	// The checker would work out the type of an empty list from how its variable is used.
	if over := loop.IterRange(); !isPlain(over) || over.Kind() == ast.ListKind && over.AsList().Size() == 0 {
		t.wrap(over, overloads.TypeConvertDyn)
	}
	// The variable of optMap and its kin is the accumulator.
	if !isPlain(loop.AccuInit()) {
		t.wrap(loop.AccuInit(), overloads.TypeConvertDyn)
	}
}

// isPlain reports whether an expression is a name, a literal or a list of literals.
func isPlain(e ast.Expr) bool {
	switch e.Kind() {
	case ast.SelectKind:
		return isPlain(e.AsSelect().Operand())
	case ast.ListKind:
		return !slices.ContainsFunc(e.AsList().Elements(), func(element ast.Expr) bool { return !isLiteral(element) })
	}
	return e.Kind() == ast.IdentKind || isLiteral(e)
}

func isLiteral(e ast.Expr) bool { return e.Kind() == ast.LiteralKind }

// tameCall has the operands paid for that a call may have to go through in full.
func (t *tamer) tameCall(e ast.Expr) {
	call := e.AsCall()
	operands := call.Args()
	if call.IsMemberFunction() {
		operands = append([]ast.Expr{call.Target()}, operands...)
	}
	if len(operands) != 2 {
		return
	}
	left, right := operands[0], operands[1]
	switch call.FunctionName() {
	case operators.Equals, operators.NotEquals:
		if !isLiteral(left) && !isLiteral(right) {
			t.weigh(left)
			t.weigh(right)
		}
	case operators.In:
		if right.Kind() != ast.ListKind || !isPlain(right) {
			t.weigh(left)
			t.wrap(right, listed)
		}
	case operators.Add:
		// A loop adds to its own result in place, which is cheap.
		if !isLiteral(left) && !isLiteral(right) && left.AsIdent() != t.factory.AccuIdentName() {
			t.wrap(left, listed)
			t.wrap(right, listed)
			t.wrap(e, flattened)
		}
	case operators.Index, operators.OptIndex:
		// The error for a missing key spells the key out.
		t.weigh(right)
	case overloads.Matches:
		t.tameMatch(left, right)
	}
}

func (t *tamer) tameMatch(text, pattern ast.Expr) {
	steps := maxRegexSize
	if literal, ok := pattern.AsLiteral().(types.String); ok {
		t.patterns += patternCost(string(literal))
		if t.patterns > maxCost {
			t.refuse(pattern, "the regular expressions would take too long to compile")
			return
		}
		steps, _ = types.RegexProgramSize(string(literal)) // the checker reports one that is malformed
		if steps > maxRegexSize {
			t.refuse(pattern, "the regular expression has %d steps; the limit is %d", steps, maxRegexSize)
		}
		// That adds a step, which one at the limit neither needs nor has room for.
		if steps < maxRegexSize {
			pattern.SetKindCase(t.factory.NewLiteral(pattern.ID(), lean(literal)))
		}
	} else {
		t.wrap(pattern, compiled)
	}
	t.wrap(text, scanned, t.factory.NewLiteral(t.newID(), types.Int(steps)))
}

func (t *tamer) weigh(e ast.Expr) {
	if !isLiteral(e) {
		t.wrap(e, weighed)
	}
}

// wrap makes e the first argument of a call, which takes its place.
func (t *tamer) wrap(e ast.Expr, function string, more ...ast.Expr) {
	inner := t.factory.NewUnspecifiedExpr(t.newID())
	inner.SetKindCase(e)
	if place, known := t.tree.SourceInfo().GetOffsetRange(e.ID()); known {
		t.tree.SourceInfo().SetOffsetRange(inner.ID(), place)
	}
	e.SetKindCase(t.factory.NewCall(e.ID(), function, append([]ast.Expr{inner}, more...)...))
}

func (t *tamer) newID() int64 {
	t.lastID++
	return t.lastID
}
