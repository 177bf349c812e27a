package model

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"coven/cli/progress"
	"coven/cli/provider"
	"coven/shared/relation"
)

// LogQuery picks lines of the units' journals.
type LogQuery struct {
	Units []relation.Grant
	// Services are systemd units; none means each unit's agent.
	Services []string
	// Lines is how many of the last lines to give; negative for all.
	Lines  int
	Follow bool
}

// LogLine is one entry of a journal.
type LogLine struct {
	Unit    relation.Unit
	Time    time.Time
	Message string
}

func (l LogLine) String() string {
	return fmt.Sprintf("%s: %s %s", l.Unit, l.Time.Format("15:04:05.000"), progress.Printable(l.Message))
}

// Logs passes the lines to show, oldest first. With Follow it goes on until ctx
// ends. A machine that cannot be read does not hold back the others.
func (m *Model) Logs(ctx context.Context, q LogQuery, show func(LogLine)) error {
	if err := m.CheckMachines(); err != nil {
		return err
	}
	var mu sync.Mutex
	errs, cursors := make([]error, len(q.Units)), make([]string, len(q.Units))
	each := func(take func(LogLine), flags func(cursor string) []string) {
		var wg sync.WaitGroup
		for i, g := range q.Units {
			if errs[i] != nil {
				continue
			}
			wg.Go(func() {
				errs[i] = m.journal(ctx, g, q.Services, flags(cursors[i]), func(l LogLine, cursor string) {
					mu.Lock()
					defer mu.Unlock()
					cursors[i] = cursor
					take(l)
				})
			})
		}
		wg.Wait()
	}
	var past []LogLine
	each(func(l LogLine) { past = append(past, l) }, func(string) []string {
		if q.Lines < 0 {
			return nil
		}
		return []string{"--lines=" + strconv.Itoa(q.Lines)}
	})
	slices.SortStableFunc(past, func(a, b LogLine) int { return a.Time.Compare(b.Time) })
	if q.Lines >= 0 {
		past = past[max(0, len(past)-q.Lines):]
	}
	for _, l := range past {
		show(l)
	}
	if q.Follow {
		each(show, func(cursor string) []string {
			if cursor == "" {
				return []string{"--follow", "--lines=0"}
			}
			return []string{"--follow", "--no-tail", "--after-cursor=" + cursor}
		})
		// An interrupt is how following ends.
		errs = slices.DeleteFunc(errs, func(err error) bool { return errors.Is(err, context.Canceled) })
	}
	return errors.Join(errs...)
}

func (m *Model) journal(ctx context.Context, g relation.Grant, services, flags []string, take func(l LogLine, cursor string)) error {
	args := append([]string{"journalctl", "--all", "--output=json", "--output-fields=MESSAGE"}, flags...)
	if services == nil {
		services = []string{g.Role.Service()}
	}
	for _, s := range services {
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
				l.Unit = g.Unit
				take(l, cursor)
			}
		}
	})
	var stderr strings.Builder
	err := m.Machines.Exec(ctx, g.Machine, provider.Command{Args: args, Stdout: w, Stderr: &stderr})
	err = errors.Join(err, w.Close())
	reader.Wait()
	if err != nil {
		return fmt.Errorf("cannot read the log of %s: %w %s", g.Unit, err, strings.TrimSpace(stderr.String()))
	}
	return nil
}

func parseEntry(text []byte) (l LogLine, cursor string, ok bool) {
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
