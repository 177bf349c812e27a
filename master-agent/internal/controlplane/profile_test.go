package controlplane

import (
	"strings"
	"testing"

	"coven/shared/catalog"
	"coven/shared/spec"
)

func TestProfilesAndTheOptionsThatWinOverThem(t *testing.T) {
	const (
		cis       = "cis"
		extra     = catalog.ExtraFilesDir + "/own"
		anonymous = `"anonymous":{"enabled":true,"conditions":[{"path":"/healthz"},{"path":"/livez"},{"path":"/readyz"}]}`
		args      = catalog.OptAPIArgs
		files     = catalog.OptExtraFiles
		profile   = catalog.OptProfile
	)
	for name, c := range map[string]struct {
		options    spec.Options
		pod        string
		has, lacks []string
	}{
		"default": {
			nil, APIServer,
			[]string{anonymous, "{profiling false}", "tls-cipher-suites", `"enforce":"privileged","warn":"baseline"`, "{audit-log-maxbackup 10}", `{"level":"Metadata"}]`},
			[]string{"EventRateLimit", "maxbackup 9", `"level":"Request`},
		},
		"none":                  {spec.Options{profile: "none"}, APIServer, nil, []string{"profiling", "tls-", "audit", "anonymous", "PodSecurity"}},
		"cis":                   {spec.Options{profile: cis}, APIServer, []string{anonymous, `"enforce":"baseline"`, "NodeRestriction,EventRateLimit,DenyServiceExternalIPs}"}, nil},
		"profiling":             {spec.Options{args: "profiling"}, APIServer, []string{"{profiling true}"}, []string{"profiling false"}},
		"older TLS":             {spec.Options{args: "tls-min-version=VersionTLS11"}, APIServer, []string{"VersionTLS11"}, []string{"VersionTLS12", "tls-cipher-suites"}},
		"etcd":                  {nil, Etcd, []string{"TLS1.3"}, nil},
		"etcd's suites":         {spec.Options{catalog.OptEtcdArgs: "cipher-suites=A"}, Etcd, nil, []string{"tls-min-version"}},
		"etcd's newest version": {spec.Options{catalog.OptEtcdArgs: "tls-max-version=TLS1.2"}, Etcd, nil, []string{"tls-min-version"}},
		"flags for OIDC":        {spec.Options{args: "oidc-issuer-url=https://id.test"}, APIServer, nil, []string{"authentication-config"}},
		"anonymous-auth":        {spec.Options{args: "anonymous-auth"}, APIServer, nil, []string{"authentication-config"}},
		"a file with issuers": {
			spec.Options{args: "authentication-config=" + extra, files: `own: "{kind: AuthenticationConfiguration, jwt: [{issuer: {url: u}}]}"`},
			APIServer, []string{anonymous + `,"jwt":[{"issuer":{"url":"u"}}]`}, []string{"authentication.json"},
		},
		"a file with its own anonymous paths": {
			spec.Options{args: "authentication-config=" + extra, files: `own: "{kind: AuthenticationConfiguration, anonymous: {enabled: true}}"`},
			APIServer, []string{`"anonymous":{"enabled":true}`}, []string{"conditions"},
		},
		"a file with its own Pod Security": {
			spec.Options{profile: cis, args: "admission-control-config-file=" + extra, files: `own: "{kind: AdmissionConfiguration, plugins: [{name: PodSecurity, path: p}]}"`},
			APIServer, []string{`[{"name":"PodSecurity","path":"p"},{"name":"EventRateLimit"`, ",EventRateLimit"}, []string{"baseline", "admission.json"},
		},
		"a file that Coven cannot add to": {
			spec.Options{profile: cis, args: "admission-control-config-file=/etc/kubernetes/pki/own"}, APIServer, nil, []string{"EventRateLimit", "admission.json"},
		},
		"plugins that are off": {
			spec.Options{profile: cis, args: "disable-admission-plugins=EventRateLimit", catalog.OptDisableAdmission: "DenyServiceExternalIPs"},
			APIServer, []string{"{enable-admission-plugins NodeRestriction}"}, nil,
		},
		"an audit policy":      {spec.Options{catalog.OptAuditPolicy: "kind: Policy", args: "audit-log-maxbackup=2"}, APIServer, []string{`{"kind":"Policy"}`, "maxbackup 2}"}, []string{"omitStages", "maxbackup 10"}},
		"a webhook alone":      {spec.Options{catalog.OptAuditWebhook: "SECRET"}, APIServer, []string{"audit-webhook-config-file", "omitStages"}, nil},
		"the scheduler's file": {spec.Options{catalog.OptSchedulerArgs: "config=" + extra, files: `own: "{kind: K}"`}, Scheduler, []string{`{"enableProfiling":false,"kind":"K"}`}, nil},
	} {
		app := spec.Application{Role: catalog.Master, Options: c.options}.WithDefaults()
		pod := podsWith(t, app.Options)[c.pod]
		for _, part := range c.has {
			if !strings.Contains(pod, part) {
				t.Errorf("%s: no %s in %s", name, part, pod)
			}
		}
		for _, part := range c.lacks {
			if strings.Contains(pod, part) {
				t.Errorf("%s: %s is in %s", name, part, pod)
			}
		}
	}
}
