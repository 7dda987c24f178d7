package filter

import (
	"time"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/interpreter"
)

// Nothing can stop a regular expression once it has begun, and one call may take half a second.
// So a run with a patience gives up before a call that could outlast it.

// regexStepTime is about how long one step of a regular expression takes for one byte, at worst.
const regexStepTime = 10 * time.Nanosecond

// ownVariables is the name under which a run finds its variables. No filter can spell it.
const ownVariables = "@variables"

var errTooLongAScan = interpreter.EvalCancelledError{Cause: interpreter.ContextCancelled, Message: "a regular expression could take too long"}

// guardScans is a decorator that puts the guard on the text of every regular expression.
func guardScans(node interpreter.InterpretableV2) (interpreter.InterpretableV2, error) {
	if call, isCall := node.(interpreter.InterpretableCall); isCall && call.Function() == scanned {
		steps := call.Args()[1].(interpreter.InterpretableConst).Value().(types.Int)
		return guardedScan{call, time.Duration(steps) * regexStepTime}, nil
	}
	return node, nil
}

type guardedScan struct {
	interpreter.InterpretableCall
	timePerByte time.Duration
}

func (g guardedScan) Exec(frame *interpreter.ExecutionFrame) ref.Val {
	text := g.InterpretableCall.Exec(frame)
	found, _ := frame.ResolveName(ownVariables)
	run := found.(*variables)
	run.scanning += time.Duration(textLength(text)) * g.timePerByte
	if run.Patience > 0 && run.scanning > run.Patience {
		// This is how CEL ends a run. An operator such as || could hide an error value.
		panic(errTooLongAScan)
	}
	return text
}
