package shutout

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"coven/master-agent/internal/controlplane"
	"coven/shared/access"
	"coven/shared/catalog"
	"coven/shared/host"
)

// stageStarted is logged only for streams.
const stageStarted = "ResponseStarted"

// auditEvent is the part of a line in the audit log that tells of a stream.
type auditEvent struct {
	Stage string `json:"stage"`
	// SourceIPs ends with the connection's own address. The client can choose the others.
	SourceIPs []string  `json:"sourceIPs"`
	Received  time.Time `json:"requestReceivedTimestamp"`
}

// request tells requests apart. The ID alone does not, since a client can choose it.
type request struct {
	id       string
	received int64
}

// openStreams has the address of each stream of a removed caller that has started and not ended.
type openStreams map[request]netip.Prefix

// read follows a part of the audit log. Streams from before since belong to an earlier run of the API server.
func (open openStreams) read(log io.Reader, removed access.Removed, since time.Time) error {
	// A policy that logs whole objects makes long lines.
	lines := bufio.NewScanner(log)
	lines.Buffer(make([]byte, 1<<20), 256<<20)
	started := map[string]bool{}
	for r := range open {
		started[r.id] = true
	}
	for lines.Scan() {
		line := lines.Bytes()
		// Decoding every line of a large log would take too long, so this first looks for the start of a stream, or its ID.
		user, id := firstString(line, "username"), firstString(line, "auditID")
		if !strings.HasPrefix(user, "coven:") || !started[id] && firstString(line, "stage") != stageStarted || !removed.Has(user, nil) {
			continue
		}
		var e auditEvent
		if json.Unmarshal(line, &e) != nil || e.Received.Before(since) || len(e.SourceIPs) == 0 {
			continue
		}
		started[id] = true
		switch r := (request{id, e.Received.UnixMicro()}); e.Stage {
		case stageStarted:
			if address, err := netip.ParseAddr(e.SourceIPs[len(e.SourceIPs)-1]); err == nil {
				open[r] = netip.PrefixFrom(address.Unmap(), address.Unmap().BitLen())
			}
		case "ResponseComplete", "Panic":
			delete(open, r)
		}
	}
	return lines.Err()
}

// firstString returns the first value of a field in a line of JSON, up to any quote in it.
func firstString(line []byte, field string) string {
	_, rest, _ := bytes.Cut(line, []byte(field+`":"`))
	value, _, _ := bytes.Cut(rest, []byte(`"`))
	return string(value)
}

func (open openStreams) readFile(path string, removed access.Removed, since time.Time) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || info.ModTime().Before(since) {
		return err
	}
	return open.read(f, removed, since)
}

// streamAddresses lists the addresses from which the audit log shows a removed caller's open stream.
func streamAddresses(removed access.Removed) ([]netip.Prefix, error) {
	started, runs, err := apiServerStart()
	if !runs {
		return nil, err
	}
	open := openStreams{}
	// A full file gets a time added to its name. Those names sort oldest first, and before the present file's.
	for _, path := range host.Glob(strings.TrimSuffix(catalog.AuditLog, ".log") + "*.log") {
		if failure := open.readFile(path, removed, started); failure != nil {
			err = fmt.Errorf("cannot read the audit log: %w", failure)
		}
	}
	return slices.Compact(slices.SortedFunc(maps.Values(open), netip.Prefix.Compare)), err
}

// apiServerStart returns when the API server's process started. If pods run such programs too, it takes the oldest.
func apiServerStart() (started time.Time, runs bool, err error) {
	processes, err := procfs.AllProcs()
	if err != nil {
		return started, false, fmt.Errorf("cannot list the processes: %w", err)
	}
	for _, p := range processes {
		// A process that cannot be read has ended.
		if stat, err := p.Stat(); err == nil && stat.Comm == controlplane.APIServer {
			if seconds, err := stat.StartTime(); err == nil && (!runs || int64(seconds) < started.Unix()) {
				started, runs = time.Unix(int64(seconds), 0), true
			}
		}
	}
	return started, runs, nil
}
