// Package console holds the operators' web console: files that a browser runs as they are, and that
// know the node only through the admin API. They hold no data, so anyone may load them.
package console

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"net/http"
	"path"
)

//go:embed assets
var assets embed.FS

// Index names the page that loads all other files, from the directory "console" beside its own URL.
const Index = "index.html"

// policy allows nothing inline and nothing from elsewhere. Trusted Types make it an error even for
// the console's own scripts to turn text into markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// contentTypes stands in for package mime, whose answers depend on the machine.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".svg":  "image/svg+xml",
}

// Serve answers with one of the console's files. If there is none of that name, it writes nothing and returns false.
func Serve(w http.ResponseWriter, r *http.Request, name string) bool {
	content, err := assets.ReadFile("assets/" + name)
	if err != nil {
		return false
	}
	h, tag := w.Header(), fmt.Sprintf(`"%x"`, sha256.Sum256(content))
	h.Set("Content-Security-Policy", policy)
	h.Set("Cross-Origin-Opener-Policy", "same-origin")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	h.Set("Referrer-Policy", "no-referrer")
	h.Set("X-Content-Type-Options", "nosniff")
	// The browser asks each time, so that it never mixes the files of two releases.
	h.Set("Cache-Control", "no-cache")
	h.Set("Etag", tag)
	if r.Header.Get("If-None-Match") == tag {
		w.WriteHeader(http.StatusNotModified)
		return true
	}
	h.Set("Content-Type", contentTypes[path.Ext(name)])
	_, _ = w.Write(content) // the browser sees an answer that is cut off
	return true
}
