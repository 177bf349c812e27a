package host

import "testing"

func TestServiceFile(t *testing.T) {
	f := Service{
		Name: "a.service", Description: "an example", After: []string{"b.service"},
		Prepare: []string{"/bin/a", "stamp"}, Command: []string{"/bin/a", "--name=x y"},
		Settings: []Setting{{"KillMode", "process"}},
	}.File()
	want := `[Unit]
Description=Coven: an example
Wants=network-online.target
After=network-online.target b.service
StartLimitIntervalSec=0

[Service]
Environment=PATH=` + SearchPath + `
ExecStartPre=/bin/a stamp
ExecStart=/bin/a "--name=x y"
Restart=always
RestartSec=1
KillMode=process

[Install]
WantedBy=multi-user.target
`
	if string(f.Data) != want || f.Path != "/etc/systemd/system/a.service" || f.Mode != 0o644 {
		t.Errorf("got %s, %v:\n%s", f.Path, f.Mode, f.Data)
	}
}

func TestArgumentsPassThroughSystemdUnchanged(t *testing.T) {
	for arg, want := range map[string]string{
		"--a=b,c":    `--a=b,c`,
		"":           `""`,
		";":          `";"`,
		"it's":       `"it's"`,
		"%h":         `"%%h"`,
		"${HOME}":    `"$${HOME}"`,
		`"a"\`:       `"\"a\"\\"`,
		"a\nUser=b":  `"a\x0aUser=b"`,
		"\t\x7f\xff": `"\x09\x7f\xff"`,
	} {
		if got := commandLine([]string{"/bin/a", arg}); got != "/bin/a "+want {
			t.Errorf("%q: got %s", arg, got)
		}
	}
}
