package api

import (
	"encoding/json"
	"net/http"
	"net/url"
	"strings"

	"github.com/go-chi/chi/v5"
	"github.com/rs/zerolog"

	"github.com/relay/relay/hop"
)

// A router is what both listeners share: paced exchanges, and a problem for every error.
type router struct {
	*chi.Mux
	pace pace
	log  zerolog.Logger
}

// A handler either answers and returns nil, or writes nothing and returns why.
type handler func(x *exchange) error

func newRouter(log zerolog.Logger) *router {
	r := &router{chi.NewMux(), defaultPace, log}
	r.NotFound(r.serve(notFound))
	r.MethodNotAllowed(r.serve(r.wrongMethod))
	return r
}

func (r *router) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	// chi copies the request. A trailer that was not announced reaches the copy only through a map they share.
	if request.ContentLength < 0 && request.Trailer == nil {
		request.Trailer = http.Header{}
	}
	r.Mux.ServeHTTP(w, request)
}

func (r *router) serve(h handler) http.HandlerFunc {
	return func(w http.ResponseWriter, request *http.Request) {
		x := &exchange{ResponseWriter: w, request: request, pace: r.pace}
		defer x.release()
		// An answer that is too long for the server's buffer has it wait for the body before the handler returns.
		x.boundUnreadBody()
		if err := h(x); err != nil {
			x.refuse(err, &r.log)
		}
		x.finish()
	}
}

// get routes GET and HEAD.
func (r *router) get(pattern string, h handler) {
	r.Get(pattern, r.serve(h))
	r.Head(pattern, r.serve(h))
}

func (r *router) post(pattern string, h handler) { r.Post(pattern, r.serve(h)) }

func (r *router) put(pattern string, h handler) { r.Put(pattern, r.serve(h)) }

func (r *router) delete(pattern string, h handler) { r.Delete(pattern, r.serve(h)) }

func (r *router) delegate(pattern string, h http.Handler) { r.Handle(pattern, r.serve(paced(h))) }

// paced holds another package's handler to the same pace.
func paced(h http.Handler) handler {
	return func(x *exchange) error {
		request := *x.request
		request.Body = pacedBody{x}
		h.ServeHTTP(x, &request)
		x.extendWrite() // it may have waited since its last write
		return nil
	}
}

type pacedBody struct{ *exchange }

// Close leaves the body to the server.
func (pacedBody) Close() error { return nil }

// describe serves the listener's OpenAPI document. That is the same on every node, so it needs no credentials.
func (r *router) describe(document func() (json.RawMessage, error)) {
	r.get("/openapi.json", func(x *exchange) error {
		text, err := document()
		return answerWith(x, http.StatusOK, text, err)
	})
}

// Refusing returns a handler that answers every request with the problem for err.
func Refusing(err error) http.Handler {
	return newRouter(zerolog.Nop()).serve(func(*exchange) error { return err })
}

func notFound(x *exchange) error {
	return hop.Errorf(hop.NotFound, "this listener has no path %.200q", x.request.URL.Path)
}

func (r *router) wrongMethod(x *exchange) error {
	var allowed []string
	for _, method := range [...]string{http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodDelete} {
		if r.Match(chi.NewRouteContext(), method, x.request.URL.EscapedPath()) {
			allowed = append(allowed, method)
		}
	}
	if len(allowed) == 0 {
		return notFound(x)
	}
	methods := strings.Join(allowed, ", ")
	x.Header().Set("Allow", methods)
	return hop.Errorf(methodNotAllowed, "this path takes %s, not %.20s", methods, x.request.Method)
}

// pathValue returns a part of the path, decoded exactly once: chi routes on RawPath if there is
// one, and otherwise on the path that is already decoded.
func (x *exchange) pathValue(name string) string {
	value := chi.URLParam(x.request, name)
	if x.request.URL.RawPath != "" {
		if decoded, err := url.PathUnescape(value); err == nil {
			return decoded
		}
	}
	return value
}
