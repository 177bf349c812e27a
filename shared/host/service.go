package host

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/unit"
	"github.com/google/renameio/v2"
)

const (
	unitDir = "/etc/systemd/system"
	// unitMark starts the description of every unit that Coven wrote.
	unitMark = "Coven: "
)

// Service is a systemd service that always runs.
type Service struct {
	Name        string // with ".service"
	Description string
	After       []string
	// Prepare, if set, is the ExecStartPre command. If it fails, the service does not start.
	Prepare []string
	Command []string
	// Settings are further lines of the Service section.
	Settings []Setting
}

// Setting is one line of a unit file.
type Setting struct{ Name, Value string }

// UnitPath is where the unit file of that name is kept.
func UnitPath(name string) string { return filepath.Join(unitDir, name) }

// WantsPath is the link that starts the unit at boot.
func WantsPath(name string) string { return filepath.Join(unitDir, "multi-user.target.wants", name) }

// OwnsUnit reports whether Coven wrote the unit file of that name.
func OwnsUnit(name string) bool {
	return strings.Contains(string(Content(UnitPath(name))), "Description="+unitMark)
}

// File renders the unit file.
func (s Service) File() File {
	options := []*unit.UnitOption{
		unit.NewUnitOption("Unit", "Description", unitMark+s.Description),
		unit.NewUnitOption("Unit", "Wants", "network-online.target"),
		unit.NewUnitOption("Unit", "After", strings.Join(append([]string{"network-online.target"}, s.After...), " ")),
		unit.NewUnitOption("Unit", "StartLimitIntervalSec", "0"),
		unit.NewUnitOption("Service", "Environment", "PATH="+SearchPath),
	}
	if s.Prepare != nil {
		options = append(options, unit.NewUnitOption("Service", "ExecStartPre", commandLine(s.Prepare)))
	}
	options = append(options,
		unit.NewUnitOption("Service", "ExecStart", commandLine(s.Command)),
		unit.NewUnitOption("Service", "Restart", "always"),
		unit.NewUnitOption("Service", "RestartSec", "1"),
	)
	for _, setting := range s.Settings {
		options = append(options, unit.NewUnitOption("Service", setting.Name, setting.Value))
	}
	options = append(options, unit.NewUnitOption("Install", "WantedBy", "multi-user.target"))
	// The reader is a buffer in memory, and cannot fail.
	data, _ := io.ReadAll(unit.Serialize(options))
	return Config(UnitPath(s.Name), data)
}

// commandLine quotes arguments so that systemd passes each on as it is, with
// no splitting and no expansion of specifiers or variables.
func commandLine(args []string) string {
	quoted := make([]string, len(args))
	for i, arg := range args {
		var b strings.Builder
		for _, c := range []byte(arg) {
			switch {
			case c == '%' || c == '$':
				b.Write([]byte{c, c})
			case c == '"' || c == '\\':
				b.Write([]byte{'\\', c})
			case c < ' ' || c >= 0x7f:
				fmt.Fprintf(&b, `\x%02x`, c)
			default:
				b.WriteByte(c)
			}
		}
		quoted[i] = b.String()
		if arg == "" || quoted[i] != arg || strings.ContainsAny(arg, " ';") {
			quoted[i] = `"` + quoted[i] + `"`
		}
	}
	return strings.Join(quoted, " ")
}

// Enabled reports whether the unit starts at boot.
func Enabled(name string) bool {
	target, err := os.Readlink(WantsPath(name))
	return err == nil && target == UnitPath(name)
}

// Enable makes the unit start at boot.
func Enable(name string) error {
	link := WantsPath(name)
	err := os.MkdirAll(filepath.Dir(link), 0o755)
	if err == nil {
		err = renameio.Symlink(UnitPath(name), link)
	}
	if err == nil {
		err = SyncDir(filepath.Dir(link))
	}
	if err != nil {
		return fmt.Errorf("cannot enable %s: %w", name, err)
	}
	return nil
}

// A stamp is a file with the digests of a service's input files. The service's own unit writes it as it starts, so
// it tells what the running process read, whoever started it.

func stampPath(service string) string { return filepath.Join(RunDir, service+".inputs") }

// Content returns a file's bytes, or nil if it cannot be read.
func Content(path string) []byte {
	data, _ := os.ReadFile(path)
	return data
}

func stampOf(inputs []string, read func(string) []byte) []byte {
	var b strings.Builder
	for _, path := range inputs {
		fmt.Fprintf(&b, "%s  %s\n", Digest(read(path)), path)
	}
	return []byte(b.String())
}

// Stamp records the inputs that the service is starting with.
func Stamp(service string, inputs []string) error {
	return Secret(stampPath(service), stampOf(inputs, Content)).Write()
}

// ChangedInputs lists the inputs that differ from those the service started with.
func ChangedInputs(service string, inputs []string, read func(path string) []byte) []string {
	// Without a stamp nothing is known of the start, and all inputs count as changed.
	return changedSince(Content(stampPath(service)), inputs, read)
}

// Started is when the service last started; zero if that is not known.
func Started(service string) time.Time {
	info, err := os.Stat(stampPath(service))
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

func changedSince(started []byte, inputs []string, read func(string) []byte) []string {
	var changed []string
	for _, path := range inputs {
		if !strings.Contains(string(started), string(stampOf([]string{path}, read))) {
			changed = append(changed, path)
		}
	}
	return changed
}
