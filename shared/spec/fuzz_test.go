package spec

import (
	"bytes"
	"testing"

	"coven/shared/catalog"
	"coven/shared/format"
	"coven/test/fuzzing"
)

func FuzzSpec(f *testing.F) {
	s := sample()
	s.APIVersion, s.Images = APIVersion, []Image{{SHA256: string(bytes.Repeat([]byte("a"), 64)), Names: []string{"app:v1"}}}
	f.Add(fuzzing.JSON(f, s))
	s.Applications["master"] = Application{Role: catalog.Master, Options: Options{
		catalog.OptPodCIDR: "10.8.0.0/14", catalog.OptHTTPProxy: "http://a:b@proxy:3128", catalog.OptExtraFiles: "{a: b, b: c}",
		catalog.OptAPIArgs: "tracing-config-file=" + catalog.ExtraFilesDir + "/a", catalog.OptProxyConfig: "{mode: nftables}",
	}}
	s.Applications["ceph"] = Application{Role: catalog.Ceph}
	s.Relations = append(s.Relations, Relation{Endpoint: catalog.CephClient, Provider: "ceph", Requirer: "master"})
	fuzzing.Check(f, s.Complete().Validate())
	f.Add(fuzzing.JSON(f, s))
	old := sample().Complete()
	f.Fuzz(func(t *testing.T, document []byte) {
		s, _, err := format.Decode[Spec](document)
		if err != nil {
			return
		}
		s = s.Complete()
		_, _ = s.Diff(old), s.CheckChange(old)
		if s.Validate() != nil {
			return
		}
		c := s.Cluster()
		if c.PodRanges.First().Overlaps(c.ServiceRanges.First()) || !c.ServiceRanges.First().Contains(c.DNSAddress()) || c.MaxNodes() < 1 || s.CertificateLife() <= 0 || s.Snapshots().Count < 1 {
			t.Errorf("a valid spec has %+v", c)
		}
		for name, app := range s.Applications {
			_, _, _ = s.Kubelet(name), s.Pool(name), s.Sysctls(name)
			if s.MaxUnavailable(name, 1) < 1 || app.Role.IsNode() && s.DrainTimeout(name) <= 0 {
				t.Errorf("%s cannot roll out", name)
			}
		}
		sealed, secrets := s.Seal()
		fuzzing.Check(t, sealed.CheckSealed())
		fuzzing.Check(t, sealed.Validate())
		for _, ref := range s.Refs() {
			if !ref.Valid() && secrets[RefOf(string(ref))] != string(ref) {
				t.Errorf("sealing loses %q", ref)
			}
		}
		stored := fuzzing.JSON(t, sealed)
		again, unknown, err := format.Decode[Spec](stored)
		if err != nil || unknown != nil || again.Diff(sealed) != nil || !bytes.Equal(fuzzing.JSON(t, again.Complete()), stored) {
			t.Errorf("it comes back as %+v, with %v, %v", again, unknown, err)
		}
	})
}
