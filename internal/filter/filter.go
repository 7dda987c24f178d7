// Package filter compiles a subscription's filter, which is written in CEL, over a message's
// envelope and its JSON body.
package filter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/cost"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/interpreter"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

const (
	maxLength = 4096
	// maxCost is in CEL's units, of which a comparison or a look-up takes about one.
	maxCost = 50_000
	// maxNodes is more than maxLength characters can give, other than by macros that repeat their operand.
	maxNodes     = 2 * maxLength
	maxRegexSize = 1000
	// maxLoopTime is for work that has too low a price. No sane filter comes near it.
	maxLoopTime = 2 * time.Second
)

type field struct {
	kind *cel.Type
	of   func(*hop.Envelope) any
}

var textMap = cel.MapType(cel.StringType, cel.StringType)

// fields are declared one by one, so that a misspelled name does not compile.
var fields = map[string]field{
	"envelope.id":               {cel.StringType, func(e *hop.Envelope) any { return e.ID }},
	"envelope.from":             {cel.StringType, func(e *hop.Envelope) any { return e.From }},
	"envelope.to":               {cel.StringType, func(e *hop.Envelope) any { return e.To }},
	"envelope.group":            {cel.StringType, func(e *hop.Envelope) any { return e.Group }},
	"envelope.sequence":         {cel.IntType, func(e *hop.Envelope) any { return int64(e.Sequence) }},
	"envelope.conversation":     {cel.StringType, func(e *hop.Envelope) any { return e.Conversation }},
	"envelope.in_reply_to":      {cel.StringType, func(e *hop.Envelope) any { return e.InReplyTo }},
	"envelope.type":             {cel.StringType, func(e *hop.Envelope) any { return e.Type }},
	"envelope.content_type":     {cel.StringType, func(e *hop.Envelope) any { return e.ContentType }},
	"envelope.content_encoding": {cel.StringType, func(e *hop.Envelope) any { return e.ContentEncoding }},
	"envelope.size":             {cel.IntType, func(e *hop.Envelope) any { return e.Size }},
	"envelope.properties":       {textMap, func(e *hop.Envelope) any { return e.Properties }},
	"envelope.cloudevent":       {textMap, func(e *hop.Envelope) any { return e.CloudEvent }},
}

// environment is made on first use, so that a node without filters does not pay for it.
var environment = sync.OnceValues(func() (*cel.Env, error) {
	options := []cel.EnvOption{
		cel.Variable("body", cel.DynType), cel.OptionalTypes(), cel.CrossTypeNumericComparisons(true), cel.CustomTypeAdapter(bodyAdapter{}),
		cel.ParserExpressionSizeLimit(maxLength), cel.ExpressionNodeLimit(maxNodes),
		cel.RegexProgramSizeLimit(maxRegexSize), cel.ASTValidators(cel.ValidateRegexLiterals()),
	}
	options = append(options, pricedFunctions()...)
	for name, f := range fields {
		options = append(options, cel.Variable(name, f.kind))
	}
	return cel.NewEnv(options...)
})

// Compile returns a filter, or an error that gives the line and column of the first fault.
func Compile(text string) (link.Filter, error) {
	env, err := environment()
	if err != nil {
		return nil, err
	}
	tree, issues := env.Parse(text)
	if len(issues.Errors()) > 0 {
		return nil, explain(issues.Errors()[0])
	}
	if fault := tame(tree.NativeRep()); fault != nil {
		return nil, explain(fault)
	}
	tree, issues = env.Check(tree)
	if len(issues.Errors()) > 0 {
		return nil, explain(issues.Errors()[0])
	}
	if kind := tree.OutputType(); kind.Kind() != types.BoolKind && kind.Kind() != types.DynKind {
		return nil, fmt.Errorf("line 1, column 1: the result is of type %s, not true or false", kind)
	}
	options := []cel.ProgramOption{cel.InterruptCheckFrequency(1), cel.EvalOptions(cel.OptOptimize), cel.CustomDecoratorV2(guardScans)}
	nodes := ast.NavigateAST(tree.NativeRep())
	loops := len(ast.MatchDescendants(nodes, ast.KindMatcher(ast.ComprehensionKind))) > 0
	// Adding up the cost takes longer than a usual filter, which no message can make expensive.
	if loops || !isCheap(env, tree) {
		options = append(options, cel.CostTracking(prices{}), cel.CostLimit(maxCost))
	}
	program, err := env.Program(tree, options...)
	if err != nil {
		return nil, err
	}
	size := len(ast.MatchDescendants(nodes, ast.AllMatcher()))
	if !loops {
		return func(c *link.Candidate) (bool, error) {
			result, details, err := program.Eval(&variables{Candidate: c})
			c.Cost += costOf(details, size)
			return verdict(result, err)
		}, nil
	}
	return func(c *link.Candidate) (bool, error) {
		ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(c.Patience, maxLoopTime))
		defer cancel()
		result, details, err := program.ContextEval(ctx, &variables{Candidate: c})
		c.Cost += costOf(details, size)
		// Any result is dropped, since an operator such as || can hide that a loop was stopped.
		if ctx.Err() != nil && c.Patience > 0 {
			return false, link.ErrGaveUp
		}
		if ctx.Err() != nil {
			c.Cost += maxCost
		}
		return verdict(result, err)
	}, nil
}

// costOf is what a run has cost. Where that was not added up, the filter's number of nodes stands in.
func costOf(details *cel.EvalDetails, nodes int) int {
	if spent := details.ActualCost(); spent != nil {
		return int(min(*spent, maxCost))
	}
	return nodes
}

func isCheap(env *cel.Env, tree *cel.Ast) bool {
	worst, err := env.EstimateCost(tree, anySize{})
	return err == nil && worst.Max <= maxCost
}

// anySize has an estimate take every value for as large as it can be.
type anySize struct{}

func (anySize) EstimateSize(cost.AstNode) *cost.SizeEstimate { return nil }

func (anySize) EstimateCallCost(function, _ string, _ *cost.AstNode, _ []cost.AstNode) *cost.CallEstimate {
	if readsText(function) || slices.Contains([]string{weighed, listed, scanned, compiled}, function) {
		return &cost.CallEstimate{CostEstimate: cost.UnknownCostEstimate()}
	}
	return nil
}

func explain(fault *cel.Error) error {
	message := strings.TrimSuffix(fault.Message, " (in container '')")
	if strings.HasPrefix(message, "undeclared reference") {
		message += "; a filter reads body, and fields such as envelope.type and envelope.properties"
	}
	return fmt.Errorf("line %d, column %d: %.300s", max(fault.Location.Line(), 1), max(fault.Location.Column(), 0)+1, message)
}

func verdict(result ref.Val, err error) (bool, error) {
	if errors.Is(err, errTooLongAScan) {
		return false, link.ErrGaveUp
	}
	if cut, ok := errors.AsType[interpreter.EvalCancelledError](err); ok && cut.Cause == interpreter.CostLimitExceeded {
		return false, fmt.Errorf("the filter's cost is over the limit of %d", maxCost)
	} else if err != nil {
		return false, err
	}
	matches, ok := result.(types.Bool)
	if !ok {
		return false, fmt.Errorf("the result is of type %s, not true or false", result.Type().TypeName())
	}
	return bool(matches), nil
}

// variables decodes the body only if a filter reads it.
type variables struct {
	*link.Candidate
	// scanning is the longest that the run's regular expressions can have taken so far.
	scanning time.Duration
}

func (*variables) Parent() interpreter.Activation { return nil }

func (v *variables) ResolveName(name string) (any, bool) {
	if f, known := fields[name]; known {
		return f.of(v.Envelope), true
	}
	if name == ownVariables {
		return v, true
	}
	if name != "body" {
		return nil, false
	}
	if v.Body == nil {
		began := time.Now()
		body, err := decode(v.Payload)
		v.Decoding = time.Since(began)
		v.Body = func() (any, error) { return body, err }
	}
	body, err := v.Body()
	if err != nil {
		return types.WrapErr(err), true
	}
	return body, true
}
