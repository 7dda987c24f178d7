package relay

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/relay/internal/settings"
)

// Changes says what a reload did, as keys of the configuration such as "parties.acme" or "tls".
// A route or source goes by its name. "routes" alone means that their order has changed.
type Changes struct {
	Added   []string `json:"added"`
	Changed []string `json:"changed"`
	Removed []string `json:"removed"`
	// Warnings are those of Config.Warnings.
	Warnings []string `json:"warnings"`
}

// Reload reads the file from which LoadConfig made the node's configuration again, with the same
// edits, and passes it to Reconfigure.
func (n *Node) Reload(ctx context.Context) (Changes, error) { return n.reload(ctx, "the program") }

// Reconfigure applies a configuration whole, or refuses it with a *hop.Error and changes nothing.
// Certificates are read again. Links whose settings are the same are not disturbed. As with Open,
// config must not be changed afterwards: make a new one, rather than edit the maps of the last.
//
// A route that changes its link takes its backlog along, and Reconfigure returns once that has moved;
// messages are accepted meanwhile. Removing a route with a backlog or a source with deferred records is
// refused, and so is a change of Node, Data, MinFree, Log, a listener's address or whether it has TLS.
func (n *Node) Reconfigure(ctx context.Context, config Config) (Changes, error) {
	return n.reconfigure(ctx, "the program", func() (Config, error) { return config, nil })
}

func (n *Node) reload(ctx context.Context, actor string) (Changes, error) {
	return n.reconfigure(ctx, actor, func() (Config, error) {
		file := n.plan().config.file
		if file == nil {
			return Config{}, hop.Errorf(hop.Conflict, "the node's configuration did not come from a file")
		}
		return LoadConfig(file.path, file.edits...)
	})
}

func (n *Node) reconfigure(ctx context.Context, actor string, load func() (Config, error)) (changes Changes, err error) {
	// Counting as a link keeps the engine open until this has ended.
	if !n.links.enter() {
		return changes, errStopping()
	}
	defer n.links.leave()
	if n.reloading.Acquire(ctx) != nil {
		return changes, hop.Errorf(hop.Unavailable, "another reload is under way")
	}
	defer n.reloading.Unlock()
	old := n.plan()
	config, err := load()
	if err == nil {
		p := newPlan(config, old.log)
		changes = p.changesFrom(old)
		if err = p.checkReplaces(old); err == nil {
			err = n.replace(ctx, actor, old, p, changes)
		}
	}
	n.metrics.Reloaded(err)
	if err != nil {
		old.log.Error().Err(err).Msg("the configuration was not reloaded")
		if hop.CodeOf(err) == "" {
			err = hop.Errorf(hop.InvalidRequest, "%v", err)
		}
		return Changes{}, err
	}
	old.log.Info().Strs("added", changes.Added).Strs("changed", changes.Changed).Strs("removed", changes.Removed).
		Strs("warnings", changes.Warnings).Msg("reloaded")
	return changes, nil
}

func (n *Node) replace(ctx context.Context, actor string, old, p *plan, changes Changes) error {
	if err := p.checkKeepsDeferring(n.front.journal); err != nil {
		return err
	}
	fresh := p.inherit(old.transports)
	for _, h := range n.halves() {
		defer h.engine.CloseUnusedLinks()
		if err := h.engine.OpenLinks(n.configOf(p, h == n.home)); err != nil {
			return err
		}
	}
	if err := n.attach(fresh); err != nil {
		return err
	}
	config := n.configOf(p, true)
	stopReplaced := p.stopReplaced(old)
	// Old credentials end before the new rights begin, and new credentials begin after the old rights have ended.
	config.BeforeSwitch = func() {
		n.revokeCredentials(old, p)
		stopReplaced()
	}
	finish, err := n.home.engine.Reconfigure(ctx, actor, changes.summary(), config, p.config.DrainTimeout)
	if err != nil {
		return err
	}
	// A front has one route, which never changes, so it has nothing to refuse or to move.
	if n.front != n.home {
		if _, err := n.front.engine.Reconfigure(n.grace, actor, changes.summary(), n.configOf(p, false), 0); err != nil {
			n.stop(fmt.Errorf("the home took the new configuration, and the front could not: %w", err))
			return err
		}
	}
	if old.config.isOpen() && !p.config.isOpen() {
		if _, err := engine.NoteParties(n.grace, n.home.journal, true); err != nil {
			n.stop(err)
			return err
		}
	}
	n.serveBy(p)
	select {
	case n.replanned <- struct{}{}:
	default:
	}

	var handovers sync.WaitGroup
	defer handovers.Wait()
	for key, t := range old.transports {
		if p.transports[key] != t {
			next := fresh[key]
			delete(fresh, key)
			handovers.Go(func() {
				if t.retire(p.config.DrainTimeout); next != nil {
					n.start(next)
				}
			})
		}
	}
	for _, t := range fresh {
		n.start(t)
	}
	// The configuration is in force, so only the node's end may stop the move. The next start finishes it.
	if err := finish(n.linksLife); err != nil {
		p.log.Warn().Err(err).Msg("moving the backlog broke off; the next start goes on with it")
	}
	return nil
}

// revokeCredentials ends those that old has and p lacks, also for requests under way. It waits for nothing.
func (n *Node) revokeCredentials(old, p *plan) {
	p.parties.Replace(old.parties)
	p.peers.Replace(old.peers)
	if old.config.isOpen() && !p.config.isOpen() {
		p.parties.RevokeStrangers()
	}
	n.latest.Store(p)
}

// checkReplaces refuses a plan with problems, or with a change that only a restart can make.
func (p *plan) checkReplaces(old *plan) error {
	at, was, now := p.report.Root(), old.config, p.config
	fixed := func(field settings.Field, changed bool) {
		if changed {
			field.Fail("changes only with a restart")
		}
	}
	fixed(at.Key("node"), was.Node != now.Node)
	fixed(at.Key("data"), was.Data != now.Data)
	fixed(at.Key("min_free"), *was.MinFree != *now.MinFree)
	fixed(at.Key("cluster"), (was.Cluster == nil) != (now.Cluster == nil))
	fixed(at.Key("log"), old.parts["log"] != p.parts["log"])
	for _, e := range [][2]endpoint{{old.partner, p.partner}, {old.admin, p.admin}, {old.hop, p.hop}} {
		if e[0].address != e[1].address || (e[0].tls == nil) != (e[1].tls == nil) {
			at.Fail("%s changes its address, or whether it has tls, only with a restart", cmp.Or(e[0].key, e[1].key))
		}
	}
	if was.file != nil && now.file != nil {
		p.report.Problems = append(p.report.Problems, now.file.variables.CheckReplaces(was.file.variables)...)
	}
	if p.scrubs() && !old.scrubbing {
		at.Key("retention").Fail("becomes 0 only with a restart, which scrubs what is on the disk")
	}
	p.scrubbing = old.scrubbing
	// A file that was cut short must not open a node to whoever can reach it through a proxy.
	if now.isOpen() && !was.isOpen() {
		at.Key("parties").Fail("is empty, and a node stops asking for credentials only with a restart and open: true")
	}
	if len(now.Admin.Tokens) == 0 && len(was.Admin.Tokens) > 0 {
		at.Key("admin").Key("token").Fail("is missing, and a node stops asking for it only with a restart")
	}
	return p.err()
}

// partsOf is taken before the files are used, so that one that changes meanwhile shows in the next reload.
func partsOf(c Config) map[string]settings.Fingerprint {
	return settings.Parts(c, func(entry any) string {
		if route, ok := entry.(Route); ok {
			return cmp.Or(route.Name, route.To)
		}
		source := entry.(Source)
		return cmp.Or(source.Name, source.Kafka.Topic)
	})
}

func (p *plan) changesFrom(old *plan) Changes {
	changes := Changes{Added: []string{}, Changed: []string{}, Removed: []string{}, Warnings: []string{}}
	for _, key := range slices.Sorted(maps.Keys(p.parts)) {
		if was, known := old.parts[key]; !known {
			changes.Added = append(changes.Added, key)
		} else if was != p.parts[key] {
			changes.Changed = append(changes.Changed, key)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(old.parts)) {
		if _, kept := p.parts[key]; !kept {
			changes.Removed = append(changes.Removed, key)
		}
	}
	if !slices.Equal(p.routesAlsoIn(old), old.routesAlsoIn(p)) {
		changes.Changed = append(changes.Changed, "routes")
	}
	for _, warning := range p.report.Warnings {
		changes.Warnings = append(changes.Warnings, warning.String())
	}
	return changes
}

func (p *plan) routesAlsoIn(other *plan) (keys []string) {
	for _, route := range p.config.Routes {
		key := "routes." + cmp.Or(route.Name, route.To)
		if _, shared := other.parts[key]; shared {
			keys = append(keys, key)
		}
	}
	return keys
}

// summary is for the log of operators' actions.
func (c Changes) summary() string {
	var clauses []string
	for _, list := range []struct {
		verb string
		keys []string
	}{{"added", c.Added}, {"changed", c.Changed}, {"removed", c.Removed}} {
		if len(list.keys) > 0 {
			clauses = append(clauses, list.verb+" "+strings.Join(list.keys, ", "))
		}
	}
	return cmp.Or(strings.Join(clauses, "; "), "nothing changed")
}
