package filesystem

import (
	"path/filepath"
	"strings"
	"testing"

	"coven/shared/host"
)

func TestGrow(t *testing.T) {
	for name, c := range map[string]struct{ blkid, ran, fails string }{
		"a readable device": {blkid: "echo TYPE=xfs", ran: "-d /mounted"},
		// blkid answers so for a device that it cannot read.
		"an unreadable device": {blkid: "exit 2", fails: "cannot be read"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			t.Setenv("PATH", dir)
			t.Setenv("INHERITED", "leak")
			for program, script := range map[string]string{"blkid": c.blkid, "xfs_growfs": `echo "$@" $INHERITED >"$0.ran"`} {
				if err := (host.File{Path: filepath.Join(dir, program), Data: []byte("#!/bin/sh\n" + script + "\n"), Mode: 0o700}).Write(); err != nil {
					t.Fatal(err)
				}
			}
			err := Grow(t.Context(), filepath.Join(dir, "device"), "/mounted", XFS)
			ran := strings.TrimSpace(string(host.Content(filepath.Join(dir, "xfs_growfs.ran"))))
			if ran != c.ran || (err == nil) != (c.fails == "") || err != nil && !strings.Contains(err.Error(), c.fails) {
				t.Errorf("xfs_growfs got %q, and the error is %v", ran, err)
			}
		})
	}
}
