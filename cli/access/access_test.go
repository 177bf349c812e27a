package access

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"coven/cli/provider"
)

// here stands for machines, and runs their commands on this computer.
type here struct{}

func (here) Exec(ctx context.Context, _ string, cmd provider.Command) error { return runHere(ctx, cmd) }

type machinesFunc func(id string, cmd provider.Command) error

func (f machinesFunc) Exec(_ context.Context, id string, cmd provider.Command) error {
	return f(id, cmd)
}

func TestEveryMachineGetsAllOfTheInput(t *testing.T) {
	ids, input := make([]string, 2*parallel), strings.Repeat("0123456789", 20000)
	ids[1] = "broken"
	echo := machinesFunc(func(id string, cmd provider.Command) error {
		if id == "broken" {
			return errors.New("it is off")
		}
		_, err := io.Copy(cmd.Stdout, cmd.Stdin)
		return err
	})
	for i, o := range RunOnEach(t.Context(), echo, ids, []string{"cat"}, strings.NewReader(input)) {
		if broken := i == 1; (o.Err != nil) != broken || (o.Stdout == input) == broken {
			t.Errorf("machine %d got %d bytes, with error %v", i, len(o.Stdout), o.Err)
		}
	}
}

func TestInputThatNeverEndsHoldsNoMachineUp(t *testing.T) {
	input, typist := io.Pipe()
	defer typist.Close()
	go fmt.Fprint(typist, "yes")
	readWord := machinesFunc(func(_ string, cmd provider.Command) error {
		_, err := io.CopyN(cmd.Stdout, cmd.Stdin, 3)
		go func() { _, _ = io.Copy(io.Discard, cmd.Stdin) }()
		return err
	})
	for _, o := range RunOnEach(t.Context(), readWord, make([]string, 8), nil, input) {
		if o.Stdout != "yes" {
			t.Errorf("got %+v", o)
		}
	}
}

func TestParsePlace(t *testing.T) {
	for text, want := range map[string]Place{
		"worker/0:/etc/hosts": {Target: "worker/0", Path: "/etc/hosts"},
		"master/leader:a:b":   {Target: "master/leader", Path: "/root/a:b"},
		"2:":                  {Target: "2", Path: "/root/"},
		"2:~/x":               {Target: "2", Path: "/root/x"},
		"worker:/x":           {Target: "worker", Path: "/x"},
		"./2:x":               {Path: "./2:x"},
		"logs/12.30:00":       {Path: "logs/12.30:00"},
		"/tmp/0:x":            {Path: "/tmp/0:x"},
	} {
		if got := ParsePlace(text); got != want {
			t.Errorf("%s gives %+v, want %+v", text, got, want)
		}
	}
}

const oddName = "-it's $(a) \\n\n*.txt"

// filesIn has the content of each file under dir.
func filesIn(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	err := filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		files[strings.TrimPrefix(path, dir+"/")] = string(data)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func TestCopyBehavesAsScp(t *testing.T) {
	from := t.TempDir()
	err := errors.Join(os.MkdirAll(from+"/logs/old", 0o755), os.Symlink("../../key", from+"/logs/old/a.log"))
	for _, name := range []string{"key", "logs/a.log", "logs/b.log", oddName} {
		err = errors.Join(err, os.WriteFile(from+"/"+name, []byte(name), 0o600))
	}
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		from      []string
		to        string
		recursive bool
		want      map[string]string
		refusal   string
	}{
		"a file to a new name":  {from: []string{"key"}, to: "new", want: map[string]string{"new": "key"}},
		"a file into a folder":  {from: []string{oddName}, want: map[string]string{oddName: oddName}},
		"wildcards":             {from: []string{"logs/*.log"}, want: map[string]string{"a.log": "logs/a.log", "b.log": "logs/b.log"}},
		"a folder, with a link": {from: []string{"logs/old"}, recursive: true, want: map[string]string{"old/a.log": "key"}},
		"a folder's content":    {from: []string{"logs/old/."}, recursive: true, want: map[string]string{"a.log": "key"}},
		"a folder without -r":   {from: []string{"logs"}, refusal: "add -r"},
		"a missing file":        {from: []string{"absent", "key"}, want: map[string]string{"key": "key"}, refusal: "no such file"},
		"no match":              {from: []string{"*.absent"}, refusal: "no such file"},
		"several to one file":   {from: []string{"logs/*.log"}, to: "new", refusal: "not a folder"},
		"two of one name":       {from: []string{"logs/a.log", "logs/old/a.log"}, refusal: "would overwrite"},
		"into a missing folder": {from: []string{"key"}, to: "absent/", refusal: "not a folder"},
	} {
		t.Run(name, func(t *testing.T) {
			to, staging := t.TempDir(), t.TempDir()
			t.Setenv("TMPDIR", staging)
			var sources []Place
			for _, path := range c.from {
				sources = append(sources, Place{"0", "0", from + "/" + path})
			}
			copier := Copier{Machines: here{}, Recursive: c.recursive, Warn: func(text string) { t.Error(text) }}
			err := copier.Copy(t.Context(), sources, Place{Path: to + "/" + c.to})
			if (err != nil) != (c.refusal != "") || !strings.Contains(fmt.Sprint(err), c.refusal) {
				t.Errorf("got error %v, want %q", err, c.refusal)
			}
			if got := filesIn(t, to); !maps.Equal(got, c.want) || len(filesIn(t, staging)) > 0 {
				t.Errorf("got %q, want %q; left over: %q", got, c.want, filesIn(t, staging))
			}
			for name := range c.want {
				if info, err := os.Lstat(to + "/" + name); err != nil || info.Mode() != 0o600 {
					t.Errorf("%s is no private file: %v, %v", name, info, err)
				}
			}
		})
	}
}

func TestABrokenTransferLeavesTheOldFile(t *testing.T) {
	dir := t.TempDir()
	if err := errors.Join(os.WriteFile(dir+"/new", make([]byte, 100000), 0o600), os.WriteFile(dir+"/old", []byte("kept"), 0o600)); err != nil {
		t.Fatal(err)
	}
	breaks := machinesFunc(func(_ string, cmd provider.Command) error {
		var archive strings.Builder
		out := cmd.Stdout
		cmd.Stdout = &archive
		err := runHere(t.Context(), cmd)
		fmt.Fprint(out, archive.String()[:50000])
		return errors.Join(err, errors.New("the connection broke"))
	})
	err := Copier{Machines: breaks}.Copy(t.Context(), []Place{{"0", "0", dir + "/new"}}, Place{Path: dir + "/old"})
	if !strings.Contains(fmt.Sprint(err), "the connection broke") || filesIn(t, dir)["old"] != "kept" {
		t.Errorf("got %v, and a file of %d bytes", err, len(filesIn(t, dir)["old"]))
	}
}
