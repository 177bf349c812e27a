package vm

import (
	"archive/tar"
	"bytes"
	"crypto/ed25519"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"coven/cli/coven-provider-qemu/internal/image"
	"coven/cli/provider/plugin"
	"coven/shared/host"
	"coven/shared/pki"
)

const unitsDir = "etc/systemd/system/"

// maskedUnits cost an emulated processor time, and do nothing that a VM needs.
var maskedUnits = []string{
	"apt-daily.timer", "apt-daily-upgrade.timer", "dpkg-db-backup.timer", "man-db.timer", "motd-news.timer",
	"fstrim.timer", "e2scrub_all.timer", "e2scrub_reap.service", "getty.target", "serial-getty@.service",
	"ldconfig.service", "systemd-hwdb-update.service", "systemd-journal-catalog-update.service",
	"systemd-pstore.service", "modprobe@drm.service", "modprobe@efi_pstore.service",
}

// entry is a file, folder or link of the seed.
type entry struct {
	tar.Header
	content string
}

func file(name string, mode int64, content string) entry {
	return entry{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: mode, Size: int64(len(content))}, content}
}

func link(name, target string) entry {
	return entry{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777}}
}

func (e entry) usersOwn() entry {
	e.Uid, e.Gid = image.UserID, image.UserID
	return e
}

// seed lists what the first boot unpacks over the image.
func seed(m machine, order plugin.Order, machineID, privateKey, publicKey string) []entry {
	nameServer := uplinkNameServer
	if m.Offline {
		// CoreDNS needs some server that is not loopback. The VM itself refuses at
		// once, where QEMU would leave the caller waiting.
		nameServer = m.Address.Addr().String()
	}
	const (
		linkFormat = "[Match]\nPermanentMACAddress=%s\n[Link]\nMTUBytes=%d\n[Network]\nLinkLocalAddressing=no\nIPv6AcceptRA=no\nAddress=%s\n"
		sshDir     = "home/" + image.User + "/.ssh/"
		hostKey    = "etc/ssh/ssh_host_ed25519_key"
	)
	entries := []entry{
		file("etc/machine-id", 0o444, machineID+"\n"),
		file("etc/hostname", 0o644, order.Hostname+"\n"),
		file("etc/hosts", 0o644, fmt.Sprintf("127.0.0.1 localhost\n::1 localhost ip6-localhost\n%s %s\n", m.Address.Addr(), order.Hostname)),
		file("etc/resolv.conf", 0o644, "nameserver "+nameServer+"\n"),
		file("etc/fstab", 0o644, "/dev/vda / ext4 defaults,x-systemd.growfs 0 0\n"),
		// An offline VM has the default route too, since Services need one.
		file("etc/systemd/network/10-uplink.network", 0o644, fmt.Sprintf(linkFormat, uplinkMAC, ethernetMTU, uplinkAddress)+"Gateway="+uplinkGateway+"\n"),
		file("etc/systemd/network/10-model.network", 0o644, fmt.Sprintf(linkFormat, m.mac(), m.MTU, m.Address)),
		link(unitsDir+"multi-user.target.wants/systemd-networkd.service", "/lib/systemd/system/systemd-networkd.service"),
		link(unitsDir+"network-online.target.wants/systemd-networkd-wait-online.service", "/lib/systemd/system/systemd-networkd-wait-online.service"),
		file(hostKey, 0o600, privateKey),
		file(hostKey+".pub", 0o644, publicKey+"\n"),
		file("etc/ssh/sshd_config.d/vm.conf", 0o644, "HostKey /"+hostKey+"\nPasswordAuthentication no\n"),
		file("etc/sudoers.d/vm", 0o440, image.User+" ALL=(ALL:ALL) NOPASSWD: ALL\n"),
		entry{Header: tar.Header{Typeflag: tar.TypeDir, Name: sshDir, Mode: 0o700}}.usersOwn(),
		file(sshDir+"authorized_keys", 0o600, strings.TrimSpace(order.AuthorizedKey)+"\n").usersOwn(),
	}
	for _, unit := range maskedUnits {
		entries = append(entries, link(unitsDir+unit, "/dev/null"))
	}
	return entries
}

// writeSeed gives a VM an identity, and returns its public host key.
func writeSeed(path string, m machine, order plugin.Order) (string, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return "", err
	}
	block, privateErr := ssh.MarshalPrivateKey(private, "")
	key, publicErr := ssh.NewPublicKey(public)
	if err := errors.Join(privateErr, publicErr); err != nil {
		return "", err
	}
	hostKey := strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key)))

	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, e := range seed(m, order, hex.EncodeToString(pki.RandomBytes(16)), string(pem.EncodeToMemory(block)), hostKey) {
		e.ModTime = time.Now().Truncate(time.Second)
		if err := w.WriteHeader(&e.Header); err != nil {
			return "", err
		}
		if _, err := w.Write([]byte(e.content)); err != nil {
			return "", err
		}
	}
	if err := w.Close(); err != nil {
		return "", err
	}
	return hostKey, host.Secret(path, archive.Bytes()).Write()
}
