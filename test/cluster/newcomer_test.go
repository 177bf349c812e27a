//go:build cluster

package cluster

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/kballard/go-shellquote"

	h "coven/test/harness"
	"coven/test/manual"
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

// newcomerSession follows the README: its first commands, then those that they
// print, and then its tour. The last two end alike, by destroying the model.
func newcomerSession(first, tour string) string {
	lines := strings.Split(strings.TrimSpace(tour), "\n")
	return `{
` + first + `
} >"$HOME/printed"
cat "$HOME/printed"
test -z "$(find "$HOME/.local/share/coven" -name disks -prune -o ! -user nobody -print)"
sed -n 's/^    //p' "$HOME/printed" >"$HOME/offered"
test "$(tail -n 1 "$HOME/offered")" = ` + shellquote.Join(lines[len(lines)-1]) + `
sed '$d' "$HOME/offered" >"$HOME/pasted"
(cd /; . "$HOME/pasted")
` + tour + `
echo 'the session has ended'
`
}

// readme has the README's first commands, the status that it shows for them, and its tour.
func readme(t *testing.T) (first, status, tour string) {
	t.Helper()
	pages, err := manual.Pages()
	h.Must(t, err)
	top, tours := pages["README.md"].Under("Coven"), pages["README.md"].Under("A tour")
	h.Equal(t, "blocks on the README's first screen", len(top), 2)
	h.Equal(t, "blocks of the README's tour", len(tours), 1)
	return top[0], top[1], tours[0]
}

// outline is a status without its figures: each table's header, and the name and state of each row.
func outline(status string) (lines []string) {
	for table := range strings.SplitSeq(strings.TrimSpace(status), "\n\n") {
		for i, row := range strings.Split(table, "\n") {
			words := strings.Fields(row)
			if i > 0 {
				words = words[:min(len(words), 2)]
			}
			lines = append(lines, "\n"+strings.Join(words, " "))
		}
	}
	return lines
}

func TestNewcomerWhoIsNotRoot(t *testing.T) {
	first, status, tour := readme(t)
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
	cmd := exec.CommandContext(ctx, "unshare", "--mount", "sh", "-ec", newcomerSetup, "sh", top, h.Top, newcomerSession(first, tour))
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
	h.Contains(t, screen, "Added worker/4", "Added master/1, master/2", "the machine is stopped; run: coven -m default machine start master/0")
	printed, err := os.ReadFile(filepath.Join(top, "home", "printed"))
	h.Must(t, err)
	h.Contains(t, regexp.MustCompile(` +`).ReplaceAllString(string(printed), " "), outline(status)...)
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
