// Package nginx runs a real nginx on loopback, as a reverse proxy with its default buffering and limits.
package nginx

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/relay/relay/internal/testkit"
)

// Besides proxy_pass, this only keeps nginx in one process and in its own directory.
const config = `
daemon off;
master_process off;
pid nginx.pid;
lock_file nginx.lock;
error_log stderr;
events {}
http {
	log_format status $status;
	access_log statuses status;
	client_body_temp_path body;
	proxy_temp_path proxy;
	fastcgi_temp_path fastcgi;
	scgi_temp_path scgi;
	uwsgi_temp_path uwsgi;
	server {
		listen %s;
		location / { proxy_pass %s; }
	}
}
`

const startTimeout = time.Minute

// A Server is a running nginx.
type Server struct {
	*testkit.Process
	// URL stands in for that of the server behind it.
	URL string

	dir string
}

// Launch starts nginx before the URL target, with its files in dir, and waits until it listens. The caller must Kill it.
func Launch(ctx context.Context, dir, target string) (*Server, error) {
	address, err := testkit.ReserveAddress()
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(dir, "nginx.conf"), fmt.Appendf(nil, config, address, target), 0o600); err != nil {
		return nil, err
	}
	process, err := testkit.StartProcess(exec.Command("nginx", "-p", dir, "-c", "nginx.conf"), filepath.Join(dir, "nginx.log"))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	err = testkit.Await(ctx, func() bool { return !process.Running() || listens(address) })
	if err != nil || !process.Running() {
		process.Kill()
		return nil, fmt.Errorf("nginx did not start; its output ends:\n%s", process.Tail())
	}
	return &Server{Process: process, URL: "http://" + address, dir: dir}, nil
}

func listens(address string) bool {
	connection, err := net.Dial("tcp", address)
	if err == nil {
		connection.Close()
	}
	return err == nil
}

// Answers counts the requests so far by their status.
func (s *Server) Answers() (map[int]int, error) {
	log, err := os.ReadFile(filepath.Join(s.dir, "statuses"))
	if err != nil {
		return nil, err
	}
	answers := map[int]int{}
	for line := range strings.FieldsSeq(string(log)) {
		status, err := strconv.Atoi(line)
		if err != nil {
			return nil, err
		}
		answers[status]++
	}
	return answers, nil
}
