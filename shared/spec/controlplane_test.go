package spec

import (
	"fmt"
	"strings"
	"testing"

	"coven/shared/catalog"
)

func TestOptionsThatDoNotFitTogether(t *testing.T) {
	const flag = "token-auth-file=" + catalog.ExtraFilesDir + "/tokens.csv"
	for want, options := range map[string]Options{
		"set audit-policy too":         {catalog.OptAuditWebhook: "clusters: []"},
		"keep one":                     {catalog.OptEnableAdmission: "A B", catalog.OptDisableAdmission: "B"},
		"extra-files has no such file": {catalog.OptAPIArgs: flag, catalog.OptExtraFiles: "token.csv: a"},
		"set the two options together": {catalog.OptSchedulerArgs: flag},
		"etcd gets no extra files":     {catalog.OptEtcdArgs: flag, catalog.OptExtraFiles: "tokens.csv: a"},
		"save it as UTF-8":             {catalog.OptSysctl: "\xff\xfea\x00"},
	} {
		if got := fmt.Sprint(Application{Role: catalog.Master, Options: options}.Check("master")); !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %q", options, got, want)
		}
	}
	app := Application{Role: catalog.Master, Options: Options{catalog.OptAPIArgs: flag, catalog.OptExtraFiles: "tokens.csv: a"}}
	if faults := append(app.Check("master"), app.Seal(Secrets{}).Check("master")...); len(faults) > 0 {
		t.Error(faults)
	}
}
