package network

import (
	"os"
	"path/filepath"
	"testing"
)

func writeFile(t *testing.T, path, content string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(content), 0o600))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestResolver(t *testing.T) {
	const good = "nameserver 192.0.2.53 # upstream\n"
	for _, test := range []struct{ etc, resolved, want string }{
		{"# nameserver 127.0.0.1\n" + good, good, "etc"},
		{"nameserver 127.0.0.53\n", good, "resolved"},
		{good + "nameserver ::1\n", good, "resolved"},
		{"search example.com\n", good, "resolved"},
		{"", good, "resolved"},
		{"nameserver 0.0.0.0\n", "", ""},
		{"nameserver 127.0.0.53\n", "nameserver 127.0.0.1\n", ""},
	} {
		t.Chdir(t.TempDir())
		for name, content := range map[string]string{"etc": test.etc, "resolved": test.resolved} {
			if content != "" {
				writeFile(t, name, content)
			}
		}
		if got, err := firstResolver("etc", "resolved"); got != test.want || err != nil {
			t.Errorf("%+v: got %q, %v", test, got, err)
		}
	}
}
