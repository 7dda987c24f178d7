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

// This keeps nginx in one process and in its own directory.
const config = `
daemon off;
master_process off;
pid nginx.pid;
lock_file nginx.lock;
error_log stderr;
events { worker_connections 1000; }
http {
	log_format status $status;
	access_log statuses status;
	client_body_temp_path body;
	proxy_temp_path proxy;
	fastcgi_temp_path fastcgi;
	scgi_temp_path scgi;
	uwsgi_temp_path uwsgi;
	%s
}
`

const (
	proxy = `server { listen %s; location / { proxy_pass %s; } }`
	// A balancer repeats nothing by itself, and goes on trying a server that has failed.
	balancer = `upstream all { %[2]s keepalive 256; }
	server {
		listen %[1]s;
		location / { proxy_pass http://all; proxy_next_upstream off; proxy_http_version 1.1; proxy_set_header Connection ""; }
	}`
)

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
	return launch(ctx, dir, proxy, target)
}

// Balance is Launch before several servers, which take requests in turn.
func Balance(ctx context.Context, dir string, targets ...string) (*Server, error) {
	var servers strings.Builder
	for _, target := range targets {
		fmt.Fprintf(&servers, "server %s max_fails=0; ", strings.TrimPrefix(target, "http://"))
	}
	return launch(ctx, dir, balancer, servers.String())
}

func launch(ctx context.Context, dir, role, targets string) (*Server, error) {
	address, err := testkit.ReserveAddress()
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(dir, "nginx.conf"), fmt.Appendf(nil, config, fmt.Sprintf(role, address, targets)), 0o600); err != nil {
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
