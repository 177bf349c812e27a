package command

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

// jujuOnly has Juju's commands that coven lacks, and what to use in their place.
var jujuOnly = []struct{ names, advice string }{
	{"bootstrap add-model", `there is no controller, and "coven deploy -m MODEL core" makes a model with its cluster`},
	{"controllers list-controllers show-controller controller-config migrate", `there is no controller; "coven models" lists your models`},
	{"destroy-controller kill-controller", `there is no controller; delete a model with "coven destroy-model MODEL"`},
	{"enable-ha", `there is no controller; for a control plane that outlives a master, run "coven add-unit master -n 2"`},
	{"upgrade-controller upgrade-model upgrade-juju upgrade-charm sync-agent-binary", `"coven refresh" gives the units a new Coven, and "coven upgrade" a new Kubernetes`},
	{"attach-resource resources list-resources charm-resources", `the payload takes the place of resources; see "coven payload show" and "coven upgrade"`},
	{"create-backup download-backup", `run "coven backup -o FILE"`},
	{"restore-backup", `run "coven restore FILE"`},
	{"show-model", `run "coven status" or "coven models"`},
	{"model-config model-defaults", `the cluster's settings are the masters' options; see "coven config master"`},
	{"show-application", `run "coven status APP" or "coven config APP"`},
	{"show-action", `run "coven actions APP"`},
	{"run-action", `run "coven run UNIT ACTION"`},
	{"operations list-operations show-operation", `each unit keeps its own tasks; "coven show-task UNIT" shows the newest, and "coven history" lists changes of options`},
	{"wait-for", `"coven wait" waits until every unit is active`},
	{"resolved resolve retry-provisioning", `agents retry by themselves; mend the cause that "coven status" names, and run "coven wait"`},
	{"debug-hooks debug-hook debug-code", `there are no hooks; see "coven debug-log" and "coven ssh UNIT"`},
	{"scale-application", `run "coven add-unit APP" or "coven remove-unit UNIT"`},
	{"add-machine", `a machine comes with its unit; run "coven add-unit APP", with --to ssh:USER@HOST for a host of yours`},
	{"remove-machine", `run "coven machine remove MACHINE"`},
	{"show-machine", `run "coven machines --format yaml" or "coven status MACHINE"`},
	{"upgrade-machine upgrade-series set-application-base", `run "coven run UNIT pause", upgrade the host by its own tools, and run "coven run UNIT resume"`},
	{"constraints set-constraints model-constraints set-model-constraints", `give constraints in the bundle, and run "coven deploy BUNDLE"`},
	{"add-relation", `run "coven integrate APP APP"`},
	{"expose unexpose firewall-rules set-firewall-rule", `Coven opens no ports in a cloud's firewall; reach the API with "coven kubeconfig", and workloads through a NodePort Service`},
	{"spaces add-space subnets bind", `each unit has one address, which a hosts file can set; see "coven deploy --help"`},
	{"storage list-storage add-storage attach-storage detach-storage remove-storage storage-pools create-storage-pool", `volumes are Kubernetes' own; see "coven kubectl -- get storageclass,pvc"`},
	{"offer offers consume find-offers remove-offer remove-saas", `models cannot be related to one another; an existing Ceph is set with "coven config master ceph-monitors=ADDRESS"`},
	{"find info download", `there is no Charmhub; the charms are built in, and "coven deploy core" uses them`},
	{"clouds list-clouds add-cloud add-k8s regions credentials add-credential autoload-credentials", `a provider makes the machines; see --provider in "coven deploy --help"`},
	{"login logout register whoami", `a key in the model's folder lets you in; see "coven takeover" and "coven operators"`},
	{"grant", `run "coven add-user NAME --role ROLE" for Kubernetes, or "coven takeover" for the model`},
	{"revoke", `run "coven remove-user NAME" or "coven remove-operator NAME"`},
	{"ssh-keys add-ssh-key import-ssh-key remove-ssh-key", `"coven ssh UNIT" logs in as the model does, and needs no further key`},
	{"secrets add-secret show-secret grant-secret", `options that hold secrets are kept secret; set one with "coven config APP KEY=@FILE"`},
	{"trust", `no unit gets a cloud's credentials from Coven; give a cloud controller with "coven config master extra-manifests=@FILE"`},
	{"dashboard", `run "coven status --watch"`},
}

// jujuOnlyCommands refuses each of those, whatever its flags and arguments.
func jujuOnlyCommands() (commands []*cobra.Command) {
	for _, entry := range jujuOnly {
		for name := range strings.FieldsSeq(entry.names) {
			refusal := fmt.Errorf("%q is a command of Juju that coven does not have: %s", name, entry.advice)
			refuse := func(*cobra.Command, []string) error { return refusal }
			commands = append(commands, &cobra.Command{Use: name, Short: refusal.Error(), Hidden: true, DisableFlagParsing: true, Args: refuse, RunE: refuse})
		}
	}
	return commands
}
