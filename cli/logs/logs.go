// Package logs reads the units' logs and past statuses, and collects dumps.
package logs

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"coven/cli/model"
	"coven/cli/progress"
	"coven/cli/provider"
	"coven/shared/agent/api"
	"coven/shared/ledger"
)

// Query picks lines of the units' logs.
type Query struct {
	Units []ledger.Grant
	// Services are systemd units, or containers of kube-system; none means each unit's agent.
	Services []string
	// Lines is how many of the last lines to give; negative for all.
	Lines  int
	Follow bool
}

// Line is one entry of a log.
type Line struct {
	Unit    ledger.Unit
	Time    time.Time
	Message string
}

func (l Line) String() string {
	return fmt.Sprintf("%s: %s %s", l.Unit, l.Time.Format("15:04:05.000"), progress.Printable(l.Message))
}

// logSource is one log on one machine.
type logSource interface {
	// past reads at least the last lines, or all for a negative number.
	past(ctx context.Context, lines int, take func(Line)) error
	// follow reads on from there, until ctx ends.
	follow(ctx context.Context, take func(Line)) error
}

// Read passes the lines to show, oldest first. With Follow it goes on until ctx
// ends. A machine that cannot be read does not hold back the others.
func Read(ctx context.Context, m *model.Model, q Query, show func(Line)) error {
	if err := m.Machines.Check(); err != nil {
		return err
	}
	sources, unread := logSources(ctx, m.Machines, q)
	var mu sync.Mutex
	errs := make([]error, len(sources))
	each := func(take func(Line), read func(logSource, func(Line)) error) {
		var wg sync.WaitGroup
		for i, source := range sources {
			if errs[i] != nil {
				continue
			}
			wg.Go(func() {
				errs[i] = read(source, func(l Line) {
					mu.Lock()
					defer mu.Unlock()
					take(l)
				})
			})
		}
		wg.Wait()
	}

	var past []Line
	each(func(l Line) { past = append(past, l) }, func(s logSource, take func(Line)) error { return s.past(ctx, q.Lines, take) })
	slices.SortStableFunc(past, func(a, b Line) int { return a.Time.Compare(b.Time) })
	if q.Lines >= 0 {
		past = past[max(0, len(past)-q.Lines):]
	}
	for _, l := range past {
		show(l)
	}
	if q.Follow {
		each(show, func(s logSource, take func(Line)) error { return s.follow(ctx, take) })
		// An interrupt is how following ends.
		errs = slices.DeleteFunc(errs, func(err error) bool { return errors.Is(err, context.Canceled) })
	}
	return errors.Join(append(errs, unread)...)
}

// journalLog is what some systemd units wrote to a machine's journal.
type journalLog struct {
	machines provider.Executor
	unit     ledger.Grant
	services []string
	// cursor marks the last entry that was read.
	cursor string
}

func (j *journalLog) past(ctx context.Context, lines int, take func(Line)) error {
	if lines < 0 {
		return j.read(ctx, take)
	}
	return j.read(ctx, take, "--lines="+strconv.Itoa(lines))
}

func (j *journalLog) follow(ctx context.Context, take func(Line)) error {
	if j.cursor == "" {
		return j.read(ctx, take, "--follow", "--lines=0")
	}
	return j.read(ctx, take, "--follow", "--no-tail", "--after-cursor="+j.cursor)
}

func (j *journalLog) read(ctx context.Context, take func(Line), flags ...string) error {
	args := append([]string{"journalctl", "--all", "--output=json", "--output-fields=MESSAGE"}, flags...)
	for _, s := range j.services {
		args = append(args, "--unit="+s)
	}
	r, w := io.Pipe()
	var reader sync.WaitGroup
	reader.Go(func() {
		for lines := bufio.NewReader(r); ; {
			text, err := lines.ReadBytes('\n')
			if err != nil {
				return
			}
			if l, cursor, ok := parseEntry(text); ok {
				l.Unit, j.cursor = j.unit.Unit, cursor
				take(l)
			}
		}
	})
	var stderr strings.Builder
	err := j.machines.Exec(ctx, j.unit.Machine, provider.Command{Args: args, Stdout: w, Stderr: &stderr})
	err = errors.Join(err, w.Close())
	reader.Wait()
	if err != nil {
		return fmt.Errorf("cannot read the log of %s: %w %s", j.unit.Unit, err, strings.TrimSpace(stderr.String()))
	}
	return nil
}

func parseEntry(text []byte) (l Line, cursor string, ok bool) {
	var entry struct {
		Cursor  string          `json:"__CURSOR"`
		Time    int64           `json:"__REALTIME_TIMESTAMP,string"`
		Message json.RawMessage `json:"MESSAGE"`
	}
	if json.Unmarshal(text, &entry) != nil {
		return l, "", false
	}
	// A message that is not printable comes as a list of bytes.
	var raw []byte
	if json.Unmarshal(entry.Message, &l.Message) != nil && json.Unmarshal(entry.Message, &raw) == nil {
		quoted := strconv.Quote(string(raw))
		l.Message = quoted[1 : len(quoted)-1]
	}
	l.Time = time.UnixMicro(entry.Time)
	return l, entry.Cursor, true
}

// PastStatuses asks a unit for its past statuses, oldest first.
func PastStatuses(ctx context.Context, m *model.Model, g ledger.Grant) ([]api.PastStatus, error) {
	past, err := m.Client.StatusLog(ctx, api.PeerOf(g))
	if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Status == http.StatusNotFound {
		return nil, fmt.Errorf("the agent of %s is too old to keep a status log; run: %s", g.Unit, m.Command("refresh"))
	} else if err != nil {
		return nil, fmt.Errorf("%w; the agent's own log has its statuses too: %s", err, m.Command("debug-log --include "+string(g.Unit)))
	}
	return past, nil
}
