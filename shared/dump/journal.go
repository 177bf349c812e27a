package dump

import (
	"cmp"
	"context"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"time"

	"coven/shared/catalog"
)

// journal is a selection of the machine's journal. Each has a limit of its own,
// so that a noisy service does not push out the others.
type journal struct {
	name    string
	matches []string
	// timeline is set if the entries also go into the dump's timeline.
	timeline bool
}

func journalsOf(role catalog.Role) []journal {
	own := []string{"--unit=" + role.Service(), "--unit=coven-" + string(role) + "-*", "--unit=coven-juju-" + string(role) + ".service"}
	// Only systemd's and the kernel's entries are taken. Other programs' logs may be private.
	system := journal{"system", []string{"_PID=1", "+", "_TRANSPORT=kernel"}, false}
	if !role.IsNode() {
		return []journal{{"coven", own, true}, system}
	}
	for _, name := range []string{"juju-node", "api-proxy", "api-vip", "network-policy", "images", "ceph-node", "ceph-controller", "ceph-volumes", "ceph-fuse-*"} {
		own = append(own, "--unit=coven-"+name+".service")
	}
	return []journal{{"coven", own, true}, {"kubelet", []string{"--unit=kubelet.service"}, true}, {"containerd", []string{"--unit=*containerd*.service", "--unit=crio.service"}, true}, system}
}

func (j journal) collect(ctx context.Context, p *Part) {
	name := "journal/" + j.name + ".log"
	// Read newest first, so that the size limit cuts off the oldest entries.
	out, cut, err := run(ctx, append([]string{"journalctl", "--all", "--reverse", "--output=json", "--output-fields=MESSAGE,_SYSTEMD_UNIT,SYSLOG_IDENTIFIER"}, j.matches...)...)
	if err != nil {
		p.Gap("all or the start of %s: %v", name, err)
	}
	entries := parseJournal(out)
	slices.Reverse(entries)
	var text strings.Builder
	for _, e := range entries {
		text.WriteString(e.Time.Format(timeLayout) + " " + e.Source + ": " + e.Text + "\n")
	}
	if p.File(name, text.String()); cut {
		p.Cut("%s has only its last %d entries", name, len(entries))
	}
	if j.timeline {
		p.add(&p.report.Machine, Findings{Timeline: entries})
	}
}

// statusChange matches the line that an agent logs when its status changes.
var statusChange = regexp.MustCompile(` status=[a-z]+ phase=\S+$`)

const statusSource = "status"

func parseJournal(out string) (entries []Entry) {
	for line := range strings.Lines(out) {
		var e struct {
			Time    int64       `json:"__REALTIME_TIMESTAMP,string"`
			Message journalText `json:"MESSAGE"`
			Unit    journalText `json:"_SYSTEMD_UNIT"`
			Program journalText `json:"SYSLOG_IDENTIFIER"`
		}
		if json.Unmarshal([]byte(line), &e) != nil {
			continue
		}
		source, isService := strings.CutSuffix(string(e.Unit), ".service")
		if !isService {
			source = cmp.Or(string(e.Program), source)
		}
		if strings.HasPrefix(source, "coven-") && statusChange.MatchString(string(e.Message)) {
			source = statusSource
		}
		entries = append(entries, Entry{time.UnixMicro(e.Time).UTC(), source, string(e.Message)})
	}
	return entries
}

// journalText is a field of an entry. One that is not printable comes as a list of bytes.
type journalText string

func (t *journalText) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, (*string)(t)) == nil {
		return nil
	}
	var raw []byte
	err := json.Unmarshal(data, &raw)
	*t = journalText(raw)
	return err
}
