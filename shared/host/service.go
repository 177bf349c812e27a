package host

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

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
	return Public(UnitPath(s.Name), data)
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
