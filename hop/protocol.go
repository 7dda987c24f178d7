package hop

// Why a request of the hop protocol was refused. None of them changes anything at the far end.
const (
	UnknownVersion Code = "UnknownVersion" // the body is in a version of the wire format that the far end does not read
	SessionUnknown Code = "SessionUnknown" // the far end's store or terms have changed; negotiate again
	OutOfOrder     Code = "OutOfOrder"     // the batch is a replay, or does not follow the last one stored; report
)
