//go:build cluster

package backups

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"coven/shared/agent/api"
	"coven/shared/backup/store"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/pki"
	"coven/test/backups/s3"
	h "coven/test/harness"
)

// TestStore needs no machines.
func TestStore(t *testing.T) {
	server, m := s3.Start(t, "127.0.0.1"), h.New(t)
	access := api.StoreAccess{Credentials: s3.Writer, CA: server.CA}
	data := pki.RandomBytes(40 << 20)
	file := h.File(t, "sealed", string(data))
	entry := store.Entry{Series: store.Series{Model: "shop", Cluster: "0123456789ab", Etcd: "01234567"}, Taken: time.Now().UTC().Truncate(time.Second), Bytes: int64(len(data))}
	open := func(t *testing.T, url string, access api.StoreAccess) store.Store {
		l, err := catalog.ParseLocation(url)
		h.Must(t, err)
		s, err := store.Open(l, access)
		h.Must(t, err)
		return s
	}

	for name, url := range map[string]string{
		"a prefix with odd characters": server.URL("a%20b/c+d&%C3%A9"),
		"plain HTTP, and no prefix":    "s3://backups?region=eu-west-1&endpoint=http://127.0.0.1:" + s3.PlainPort,
	} {
		t.Run(name, func(t *testing.T) {
			s := open(t, url, access)
			h.Must(t, s.Send(t.Context(), entry, file, host.Digest(data)))
			h.Equal(t, "what the store holds", host.Digest(server.Get(t, s.Location.Join(entry.Name()).Path)), host.Digest(data))
			fetched, at, err := store.Fetch(t.Context(), s.Location, access, store.Series{}.Newest)
			h.Must(t, err)
			defer fetched.Close()
			got, err := io.ReadAll(fetched)
			h.Must(t, err)
			h.Equal(t, "the newest", at.String()+host.Digest(got), s.Location.Join(entry.Name()).String()+host.Digest(data))
			h.Must(t, s.Delete(t.Context(), entry))
			left, err := s.List(t.Context())
			h.Must(t, err)
			h.Equal(t, "backups left", len(left), 0)
		})
	}

	t.Run("a copy that fails its check is taken back", func(t *testing.T) {
		h.Contains(t, fmt.Sprint(open(t, server.URL("bad"), access).Send(t.Context(), entry, file, host.Digest(nil))), "differs")
		h.Equal(t, "files left", len(server.Names(t, "bad")), 0)
		small := entry
		small.Bytes = 100
		reader := open(t, server.URL("bad"), api.StoreAccess{Credentials: s3.Reader, CA: server.CA})
		h.Contains(t, fmt.Sprint(reader.Send(t.Context(), small, file, "")), "denies access")
	})

	keys, ca := h.File(t, "keys", s3.Writer+"\n"), h.File(t, "ca.pem", server.CA)
	server.Put(t, "prod/"+entry.Name(), "sealed")
	server.Put(t, "prod/deeper/"+entry.Name(), "sealed")
	server.Put(t, "production/"+entry.Name(), "sealed")

	t.Run("the command lists one prefix, directly and by a proxy", func(t *testing.T) {
		h.Equal(t, "listed", fmt.Sprint(list(t, m, server.URL("prod"), "--credentials-file", keys, "--ca-file", ca)),
			fmt.Sprint([]listed{{server.URL("prod/" + entry.Name()), entry.Taken, 6}}))
		proxy, tunnels := startProxy(t, "127.0.0.1")
		t.Setenv("HTTPS_PROXY", proxy)
		h.Equal(t, "listed", len(list(t, m, proxiedURL("prod"), "--credentials-file", keys, "--ca-file", ca)), 1)
		h.Equal(t, "the proxy was used", tunnels.Load() > 0, true)
	})

	t.Run("faults are explained", func(t *testing.T) {
		identity, _ := s3.AgeKey(t)
		for want, args := range map[string][]string{
			"unknown authority":               {"backups", server.URL("prod"), "--credentials-file", keys},
			"does not accept the credentials": {"backups", server.URL("prod"), "--ca-file", ca, "--credentials-file", h.File(t, "keys", "writer:swordfish")},
			"bucket does not exist":           {"backups", strings.Replace(server.URL("prod"), s3.Bucket, "missing", 1), "--ca-file", ca, "--credentials-file", h.File(t, "keys", "admin:admin-secret")},
			"cannot reach the store":          {"backups", "s3://backups?endpoint=https://127.0.0.1:1", "--credentials-file", keys},
			"no such backup":                  {"restore", server.URL("nothing"), "--ca-file", ca, "--credentials-file", keys, "-i", identity},
			"no backup of Coven's":            {"restore", server.URL("ready"), "--ca-file", ca, "--credentials-file", keys, "-i", identity},
		} {
			if said := m.Try(nil, args...); said.Code != 1 || !strings.Contains(said.Stderr, want) || strings.Contains(said.Output(), "swordfish") {
				t.Errorf("want %q, and no secret; got %v", want, said.Err())
			}
		}
	})

	t.Run("credentials in the environment are not used", func(t *testing.T) {
		t.Setenv("AWS_ACCESS_KEY_ID", "writer")
		t.Setenv("AWS_SECRET_ACCESS_KEY", s3.WriterSecret)
		h.Contains(t, m.Fail(t, 2, "backups", server.URL("prod"), "--ca-file", ca), "--credentials-file")
		h.Contains(t, m.Fail(t, 1, "backups", server.URL("prod"), "--ca-file", ca, "--credentials-file", h.File(t, "keys", "")), "no credentials")
	})
}
