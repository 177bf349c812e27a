package backup

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"

	"filippo.io/age"

	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/spec"
)

func newIdentity(t *testing.T) *age.X25519Identity {
	t.Helper()
	identity, err := age.GenerateX25519Identity()
	must(t, err)
	return identity
}

func TestEachKeyOpensOnlyItsOwnBackups(t *testing.T) {
	identity := newIdentity(t)
	open := func(data []byte, key Key) (File, error) {
		return ReadStream("it", bytes.NewReader(data), key, io.Discard)
	}
	var first, second bytes.Buffer
	must(t, Encrypt(&first, packer(t, sampleManifest(t)), newIdentity(t).Recipient(), identity.Recipient()))
	must(t, Encrypt(&second, packer(t, sampleManifest(t)), identity.Recipient()))
	byPassphrase := sealed(t, sampleManifest(t))
	keys, err := ReadIdentities(put(t, []byte("\ufeff# mine\r\n "+identity.String()+" \r\n"+newIdentity(t).String())))
	must(t, err)
	for _, c := range []struct {
		data []byte
		key  Key
	}{{first.Bytes(), keys}, {byPassphrase, passphrase}} {
		b, err := open(c.data, c.key)
		must(t, err)
		_, err = open(c.data, b.Key)
		must(t, err)
		if _, err := open(second.Bytes(), b.Key); err == nil {
			t.Error("the file key of one backup opens another")
		}
	}
	_, err = open(first.Bytes(), Identities(newIdentity(t).String()))
	wantFault(t, err, "none of the identity file's keys")
	if _, err := open(byPassphrase, keys); !errors.Is(err, ErrNeedsPassphrase) {
		t.Errorf("an identity for a passphrase got %v", err)
	}
	asked := AskPassphrase(func() (Passphrase, error) { return "", errors.New("a passphrase was asked for") })
	if _, err := open(first.Bytes(), asked); !errors.Is(err, ErrNeedsIdentity) {
		t.Errorf("no identity got %v", err)
	}
}

func TestABadIdentityFileIsNotQuoted(t *testing.T) {
	identity := newIdentity(t)
	for path, want := range map[string]string{
		put(t, []byte(identity.Recipient().String())): "no identity file",
		put(t, []byte(identity.String()[:60])):        "no identity file",
		put(t, sealed(t, sampleManifest(t))):          "itself encrypted",
		identity.String():                             "in place of a file's name",
	} {
		_, err := ReadIdentities(path)
		if wantFault(t, err, want); strings.Contains(err.Error(), identity.String()[20:40]) {
			t.Errorf("%v quotes the key", err)
		}
	}
}

func TestAStreamThatBreaksIsNoBackup(t *testing.T) {
	var packed, whole, cut bytes.Buffer
	must(t, packer(t, sampleManifest(t))(&packed))
	written, err := Stream(&whole, passphrase, bytes.NewReader(packed.Bytes()))
	must(t, err)
	if _, err := Read(put(t, whole.Bytes()), passphrase, io.Discard); err != nil || written.SHA256 != host.Digest(whole.Bytes()) {
		t.Errorf("read it with %v, and its checksum is given as %s", err, written.SHA256)
	}
	_, err = Stream(&cut, passphrase, bytes.NewReader(packed.Bytes()[:packed.Len()-4]))
	wantFault(t, err, "discard")
	_, err = Read(put(t, cut.Bytes()), passphrase, io.Discard)
	wantFault(t, err, "cut short")
}

func TestTheOptionsCredentialsGoOnlyToTheirOwnStore(t *testing.T) {
	s, secrets := spec.Spec{Applications: map[string]spec.Application{"master": {Role: catalog.Master, Options: spec.Options{
		catalog.OptBackupDestination: "s3://backups/prod?endpoint=own.test", catalog.OptBackupCredentials: "own:secret", catalog.OptHTTPSProxy: "proxy.test:3128",
	}}}}.Seal()
	lookup := func(ref spec.SecretRef) (string, bool) { value, ok := secrets[ref]; return value, ok }
	args := catalog.Args{catalog.ParamPath: "s3://older?endpoint=https://own.test"}
	if source, err := SourceOf(args, s, lookup); err != nil || source.Store.Credentials != "own:secret" {
		t.Errorf("got %+v, %v", source, err)
	}
	args[catalog.ParamPath] = "s3://backups/prod?endpoint=other.test"
	_, err := SourceOf(args, s, lookup)
	wantFault(t, err, "add credentials-file=PATH")
	args[catalog.ParamCredentialsFile] = put(t, []byte("other:secret"))
	if source, err := SourceOf(args, s, lookup); err != nil || source.Store.Credentials != "other:secret" || source.Store.HTTPSProxy != "proxy.test:3128" {
		t.Errorf("got %+v, %v", source, err)
	}
}
