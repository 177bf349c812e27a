//go:build cluster

package cluster

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"

	h "coven/test/harness"
)

// newcomerSetup gives nobody a password, the use of sudo, and writable views of
// the checkout and the caches, in a mount namespace that ends with the test.
const newcomerSetup = `
home=$1/home
mkdir "$home"
own() {
	mkdir -p "$1/$3.upper" "$1/$3.work" "$1/$3.lower" "$home/$4"
	mount --bind "$2" "$1/$3.lower"
	mount -t overlay overlay -o "lowerdir=$1/$3.lower,upperdir=$1/$3.upper,workdir=$1/$3.work" "$home/$4"
	find "$home/$4" \( -type d -o -type f ! -perm -o=r -o -name '*lock' \) -exec chown nobody {} +
}
own "$1" "$2" top 'my coven'
own "$1" "$(go env GOCACHE)" build own-go-cache
own "$1" "${COVEN_CACHE:-$HOME/.cache/coven}" cache .cache/coven
mkdir "$1/modules" "$1/go"
mount --bind "$(go env GOMODCACHE)" "$1/modules"
mount --bind "$(go env GOROOT)" "$1/go"
mkdir -p "$home/.config/go"
printf 'GOCACHE=%s\nGOMODCACHE=%s\nGOPROXY=off\n' "$home/own-go-cache" "$1/modules" >"$home/.config/go/env"
chown nobody "$home" "$home/.cache"
rm -rf "$home/my coven/bin"

echo "nobody:$(perl -e 'print crypt("sesame", q($6$salt$))'):20000::::::" >"$1/shadow"
printf 'Defaults !fqdn, !syslog, !pam_session, use_pty, env_reset, secure_path=/usr/sbin:/usr/bin:/sbin:/bin, lecture=never\nnobody ALL = (ALL) ALL\n' >"$1/sudoers"
chmod 440 "$1/shadow" "$1/sudoers"
mount --bind "$1/shadow" /etc/shadow
mount --bind "$1/sudoers" /etc/sudoers
mkdir -p /run/sudo
mount -t tmpfs -o mode=711 tmpfs /run/sudo
cd "$home/my coven"
exec setpriv --reuid=65534 --regid=65534 --clear-groups env -i HOME="$home" PATH="$1/go/bin:/usr/bin:/bin" TERM=xterm COVEN_OFFLINE=1 sh -ec "$3"
`

// newcomerSession pastes every command that "make up" prints.
const newcomerSession = `
make up >"$HOME/printed"
cat "$HOME/printed"
test -z "$(find "$HOME/.local/share/coven" -name disks -prune -o ! -user nobody -print)"
sed -n 's/^    //p' "$HOME/printed" >"$HOME/pasted"
cd /
. "$HOME/pasted"
echo 'the session has ended'
`

func TestNewcomerWhoIsNotRoot(t *testing.T) {
	top, err := os.MkdirTemp("", "coven-newcomer-")
	h.Must(t, err)
	t.Cleanup(func() { h.Must(t, os.RemoveAll(top)) })
	h.Must(t, os.Chmod(top, 0o755))
	m := &h.Model{Home: filepath.Join(top, "home", ".local", "share", "coven")}
	t.Cleanup(func() {
		// A session that failed leaves its model, which only its owner may destroy.
		if os.Chown(m.Dir(), 0, 0) == nil {
			m.Destroy(t)
		}
	})

	ctx, cancel := context.WithTimeout(t.Context(), 15*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "unshare", "--mount", "sh", "-ec", newcomerSetup, "sh", top, h.Top, newcomerSession)
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 40, Cols: 160})
	h.Must(t, err)
	defer terminal.Close()
	defer context.AfterFunc(ctx, func() { _ = terminal.Close() })()
	screen := converse(t, terminal, map[string]string{"[sudo] password for": "sesame\n", "Type its name to continue": "default\n"})
	if err := cmd.Wait(); err != nil {
		t.Fatalf("%v; the screen ends:\n%s", err, screen[max(0, len(screen)-6000):])
	}
	h.Equal(t, "times that sudo asked", strings.Count(screen, "[sudo] password for"), 1)
	h.Equal(t, "passes of the e2e action", strings.Count(screen, `failed: "0"`), 2)
	// The cursor goes up to redraw each unit's line.
	h.Contains(t, screen, "\x1b[4A", "Hello from hello-", "pod-subnet:", "Added worker/2, worker/3", "Model default is destroyed", "the session has ended")
}

// converse reads a terminal to its end, and types an answer at each prompt.
func converse(t *testing.T, terminal *os.File, answers map[string]string) string {
	var screen strings.Builder
	answered := map[string]int{}
	for buffer := make([]byte, 4096); ; {
		n, err := terminal.Read(buffer)
		if screen.Write(buffer[:n]); err != nil {
			return screen.String()
		}
		for prompt, answer := range answers {
			if strings.Count(screen.String(), prompt) > answered[prompt] {
				answered[prompt]++
				_, err := terminal.WriteString(answer)
				h.Must(t, err)
			}
		}
	}
}
