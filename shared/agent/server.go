package agent

import (
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
)

// Caller is who proved their key on a call: an operator, or a granted unit.
type Caller struct {
	Operator bool
	ledger.Grant
	// Removed names a caller that was removed, and so has no grant. It is set only on api.CleanedPath.
	Removed ledger.Unit
	// OperatorKey is zero for root on this machine, who also counts as an operator.
	OperatorKey ledger.Key
}

// Handler answers a call. Its error goes to the caller, as a refusal if it is
// an *api.Error.
type Handler func(w http.ResponseWriter, r *http.Request, c Caller) error

// Route is a call that an agent answers.
type Route struct {
	Pattern string
	// Allow says who is entitled to the call.
	Allow  func(Caller) bool
	Handle Handler
}

// Operators allows no unit.
func Operators(c Caller) bool { return c.Operator }

// Anyone allows operators and all granted units.
func Anyone(Caller) bool { return true }

// JSON makes a handler of a function of the request's body.
func JSON[In, Out any](f func(context.Context, Caller, In) (Out, error)) Handler {
	return func(w http.ResponseWriter, r *http.Request, c Caller) error {
		limit := int64(api.MaxRequestBytes)
		if c.Operator || c.Role == catalog.Master {
			limit = api.MaxOptionsBytes
		}
		in, err := decodeWithin[In](w, r, limit)
		if err != nil {
			return err
		}
		out, err := f(r.Context(), c, in)
		if err != nil {
			return err
		}
		return json.NewEncoder(w).Encode(out)
	}
}

func decode[In any](w http.ResponseWriter, r *http.Request) (In, error) {
	return decodeWithin[In](w, r, api.MaxRequestBytes)
}

func decodeWithin[In any](w http.ResponseWriter, r *http.Request, limit int64) (in In, err error) {
	if r.Method == http.MethodGet {
		return in, nil
	}
	// A field that this agent does not know would be dropped in silence.
	d := json.NewDecoder(http.MaxBytesReader(w, r.Body, limit))
	d.DisallowUnknownFields()
	err = d.Decode(&in)
	if _, big := errors.AsType[*http.MaxBytesError](err); big {
		return in, api.Errorf(http.StatusRequestEntityTooLarge, "the request is over the limit of %d bytes", limit)
	}
	if err != nil {
		return in, api.Errorf(http.StatusBadRequest, "cannot decode the request: %v", err)
	}
	return in, nil
}

type membership interface{ Reachable() []ledger.Unit }

// server authenticates the callers of the agent's API, and routes their calls.
type server struct {
	replica *Replica
	key     ed25519.PrivateKey
	strays  *strayCallers
	log     *slog.Logger
	mux     *http.ServeMux
	tasks   *tasks

	mu       sync.Mutex
	limiters map[ledger.Key]*rate.Limiter
}

func newServer(u *Unit, role Role, pool membership) *server {
	s := &server{replica: u.Replica, key: u.key, strays: &u.strays, log: u.Log, mux: http.NewServeMux(), limiters: map[ledger.Key]*rate.Limiter{}}
	dumps := newDumper(u, role)
	actions := map[string]Action{catalog.ActDump: dumps.action(pool)}
	maps.Copy(actions, role.Actions)
	runner := newActionRunner(u, actions)
	s.tasks = &tasks{runner: runner, jobs: u.Jobs, unit: u.Name, log: u.Log, dir: u.Path("tasks"), running: map[int]*runningTask{}}
	common := []Route{
		{"GET " + api.ViewPath, Operators, JSON(func(context.Context, Caller, struct{}) (api.Snapshot, error) {
			return api.Snapshot{Batch: u.Replica.Store.Since(relation.Digest{}), Reachable: pool.Reachable()}, nil
		})},
		{"GET " + api.RecordPath, Operators, JSON(func(context.Context, Caller, struct{}) (relation.Record, error) {
			return u.own(), nil
		})},
		{"GET " + api.LedgerPath, Anyone, JSON(func(context.Context, Caller, struct{}) (ledger.Signed, error) {
			return u.Replica.Store.SignedLedger(), nil
		})},
		{"POST " + api.NewerLedgerPath, Operators, JSON(func(_ context.Context, _ Caller, l ledger.Signed) (struct{}, error) {
			return struct{}{}, u.Replica.Learn(l)
		})},
		{"GET " + api.SummaryPath, Operators, JSON(func(context.Context, Caller, struct{}) (api.Summary, error) {
			v := u.Replica.View()
			self, _ := v.Grant(u.Name)
			return api.Summary{Counter: v.Records[u.Name].Counter, Removal: self.Removal, Ledger: v.Version, Reachable: len(pool.Reachable())}, nil
		})},
		{"POST " + api.LeavePath, Operators, JSON(u.askToLeave)},
		{"POST " + api.ActionsPath + "{name}", Operators, runner.serve},
		{"POST " + api.DumpPath, Operators, dumps.send},
		statusLogOf(u).route(),
	}
	for _, route := range slices.Concat(common, s.tasks.routes(), role.Routes) {
		s.mux.HandleFunc(route.Pattern, func(w http.ResponseWriter, r *http.Request) {
			c, err := s.admit(r, route)
			if err == nil {
				err = s.handle(w, r, c, route)
			}
			if err == nil {
				return
			}
			status := http.StatusServiceUnavailable
			if refusal, ok := errors.AsType[*api.Error](err); ok {
				status = refusal.Status
			}
			u.Metrics.refusals.WithLabelValues(fmt.Sprint(status)).Inc()
			http.Error(w, err.Error(), status)
		})
	}
	return s
}

func (s *server) identify(key ledger.Key) (Caller, error) {
	l := s.replica.Ledger()
	if slices.Contains(l.Operators, key) {
		return Caller{Operator: true, OperatorKey: key}, nil
	}
	if g, ok := l.Holder(key); ok {
		return Caller{Grant: g}, nil
	}
	if o, removed := removedOperator(l, key); removed {
		return Caller{}, api.Errorf(http.StatusGone, "operator %s was removed from model %s by %s at %s; to come back, run coven takeover in a new folder",
			o.Name, l.Model, o.Removed.By, o.Removed.Time.Format(time.RFC3339))
	}
	return Caller{}, api.Errorf(http.StatusForbidden, "the caller's key has no grant in model %s", l.Model)
}

func (s *server) nameOfRemoved(key ledger.Key) ledger.Unit {
	for _, r := range s.replica.Ledger().Revoked {
		if r.Key == key {
			return r.Unit
		}
	}
	return ""
}

func (s *server) removed(key ledger.Key) bool { return s.nameOfRemoved(key) != "" }

// admit checks each request anew: a connection may outlive its caller's grant.
func (s *server) admit(r *http.Request, route Route) (Caller, error) {
	if _, root := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr); root {
		if c := (Caller{Operator: true}); route.Allow(c) {
			return c, nil
		}
		return Caller{}, api.Errorf(http.StatusForbidden, "an operator is not entitled to %s", route.Pattern)
	}
	key, err := api.PeerKey(*r.TLS)
	if err != nil {
		return Caller{}, api.Errorf(http.StatusForbidden, "%v", err)
	}
	// A restore has only the model's key, and must read the surviving units' ledgers.
	if key == s.replica.Store.Model() && r.URL.Path == api.LedgerPath && s.limiter(key).Allow() {
		return Caller{}, nil
	}
	c, err := s.identify(key)
	if err != nil && s.removed(key) {
		// A removed unit may read the ledger, which proves the removal and makes it clean its machine.
		if r.URL.Path == api.LedgerPath && s.limiter(key).Allow() {
			return c, nil
		}
		if c.Removed = s.nameOfRemoved(key); r.URL.Path == api.CleanedPath && s.limiter(key).Allow() {
			return c, nil
		}
		return Caller{}, api.Errorf(http.StatusForbidden, "the caller was removed from its model, and has no grant")
	} else if err != nil {
		return c, err
	}
	if from, _ := netip.ParseAddrPort(r.RemoteAddr); !c.Operator && from.Addr().Unmap() != c.Address {
		s.strays.note(c.Unit, from.Addr().Unmap())
		// The ledger is how a unit at a new address learns that its grant has moved.
		if r.URL.Path != api.LedgerPath {
			return c, api.Errorf(http.StatusForbidden, "%s is granted at %s, and calls from %s", c.Unit, c.Address, from.Addr())
		}
	}
	if !s.limiter(key).Allow() {
		return c, api.Errorf(http.StatusTooManyRequests, "the limit of %d requests a second is reached; slow down", api.RequestsPerSecond)
	}
	if !route.Allow(c) {
		return c, api.Errorf(http.StatusForbidden, "the caller is not entitled to %s", route.Pattern)
	}
	return c, nil
}

func (s *server) limiter(key ledger.Key) *rate.Limiter {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.limiters[key] == nil {
		s.limiters[key] = rate.NewLimiter(api.RequestsPerSecond, api.RequestBurst)
	}
	return s.limiters[key]
}

func (s *server) tls() (*tls.Config, error) {
	return api.ServerTLS(s.key, func(key ledger.Key) error {
		// A removed unit or operator completes the handshake, so that they can learn of their removal.
		if _, wasOperator := removedOperator(s.replica.Ledger(), key); wasOperator || s.removed(key) || key == s.replica.Store.Model() {
			return nil
		}
		_, err := s.identify(key)
		return err
	})
}

func (s *server) serve(ctx context.Context, addr netip.AddrPort) error {
	config, err := s.tls()
	if err != nil {
		return err
	}
	return serveHTTP(ctx, s.log, addr, config, s.mux)
}

func serveHTTP(ctx context.Context, log *slog.Logger, addr netip.AddrPort, config *tls.Config, handler http.Handler) error {
	l, err := new(net.ListenConfig).Listen(ctx, "tcp", addr.String())
	if err != nil {
		return fmt.Errorf("cannot listen on %s: %w", addr, err)
	}
	if config != nil {
		l = tls.NewListener(l, config)
	}
	return serveOn(ctx, log, l, handler)
}

// serveOn serves until ctx ends, and then gives handlers, whose contexts end
// with it, a moment to clean up.
func serveOn(ctx context.Context, log *slog.Logger, l net.Listener, handler http.Handler) (err error) {
	srv := &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       time.Minute,
		MaxHeaderBytes:    16 << 10,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelDebug),
	}
	failed := make(chan error, 1)
	go func() { failed <- srv.Serve(l) }()
	select {
	case err := <-failed:
		return fmt.Errorf("cannot serve on %s: %w", l.Addr(), err)
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
	defer cancel()
	if srv.Shutdown(grace) != nil {
		err = srv.Close()
	}
	<-failed
	return err
}
