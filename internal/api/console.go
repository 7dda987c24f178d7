package api

import "github.com/relay/relay/internal/console"

// routeConsole needs no guard. The console keeps the operator's token itself and sends it as a bearer
// token, so there is no cookie for another site's requests to ride on.
func routeConsole(r *router) {
	r.get("/", func(x *exchange) error { return x.consoleFile(console.Index) })
	r.get("/console/{file}", func(x *exchange) error { return x.consoleFile(x.pathValue("file")) })
}

func (x *exchange) consoleFile(name string) error {
	if !console.Serve(x, x.request, name) {
		return notFound(x)
	}
	return nil
}
