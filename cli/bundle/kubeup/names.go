package kubeup

import (
	"regexp"
	"strings"
)

// kubeUpName matches the families of names that kube-up's scripts read.
var kubeUpName = regexp.MustCompile(`^(` + strings.Join(strings.Fields(`
	ADDITIONAL ADDON ADMISSION ADVANCED AGGREGATOR ALLOCATE ALLOWED API_SERVER APISERVER AUTH_PROVIDER AUTOSCALER CA CCM CGROUP
	CLOUD CLUSTER CNI CONCURRENT CONTAINER CONTAINERD CONTROLLER COS CREATE CRICTL CSI CUSTOM DETECT DISABLE DNS DOCKER E2E EGRESS
	ELASTICSEARCH ENABLE ENCRYPTION ETC ETCD EVICTION EXTRA FEATURE FETCH FLUENTD GCE GCI GCP HAIRPIN HEAPSTER HOST INITIAL INSTANCE
	IP ISTIO KMS KONNECTIVITY KUBE KUBEAPISERVER KUBECFG KUBECTL KUBELET KUBEMARK KUBEPROXY KUBERNETES LOAD LOCAL LOG LOGGING LOGROTATE
	MASTER MAX METADATA MIG MONITORING MULTIMASTER MULTIZONE NETWORK NODE NON NUM OLD POD PREEMPTIBLE PREPARE PROJECT PROMETHEUS
	PROVIDER PROXY PV REGION REGIONAL REGISTER RELEASE REMOUNT REPLICA REQUESTHEADER ROTATE RUN RUNTIME SCHEDULER SCHEDULING
	SECONDARY SERVER SERVICE SERVICEACCOUNT SET SHUTDOWN STACK STACKDRIVER STORAGE SUBNETWORK TAG TERMINATED TEST TLS TOKEN UBUNTU
	VOLUME WINDOWS ZONE`), "|") + `)(_\w*)?$|^\w+_TEST_(ARGS|LOG_LEVEL)$`)

// inEveryPod is what Kubernetes itself gives the pod of a job.
var inEveryPod = regexp.MustCompile(`^KUBERNETES_(SERVICE_|PORT)`)

func isKubeUps(name string) bool {
	return kubeUpName.MatchString(name) && !inEveryPod.MatchString(name)
}

// reasons say why a variable has no translation. The first match holds.
var reasons = []struct {
	names *regexp.Regexp
	why   string
}{
	{regexp.MustCompile(`WINDOWS`), "Coven has no Windows nodes"},
	{regexp.MustCompile(`KUBEMARK|HOLLOW`), "Coven has no hollow nodes"},
	{regexp.MustCompile(`^(GINKGO|E2E)_`), "it is for the tests, not the cluster; give it to the tester"},
	{regexp.MustCompile(`^(GCP_)?PROJECT$`), "a bundle names no project; kubetest2-coven passes it to the provider"},
	{regexp.MustCompile(`^CLOUD_PROVIDER_FLAG$`), whyCloud},
	{regexp.MustCompile(`CONTAINER_RUNTIME|CONTAINERD|RUNC|DOCKER`), "nodes run the payload's containerd; for a runtime that the machines have, set cri-socket"},
	{regexp.MustCompile(`^NETWORK_(POLICY_)?PROVIDER$|NETD|CALICO`), "Coven has its own pod network; for another, set cni-backend to none and give it in extra-manifests"},
	{regexp.MustCompile(`AUDIT_WEBHOOK`), whyWebhook},
	{regexp.MustCompile(`ETCD_(IMAGE|VERSION)`), "the payload decides the versions"},
	{
		regexp.MustCompile(`GC[EIP]_|ZONE|REGION|DISK|SSD|PREEMPTIBLE|NETWORK|ACCELERATOR|OS_DISTRIBUTION|MACHINE_TYPE|CPU_ARCH|^(NODE|MASTER)_(SIZE|IP_RANGE|SCOPES)$`),
		"it describes the cloud's machines or network, which are up to the provider",
	},
	{
		regexp.MustCompile(`LOGGING|FLUENTD|HEAPSTER|PROMETHEUS|AUTOSCALER|KONNECTIVITY|NODELOCAL|L7_|PROBLEM_DETECTOR|SNAPSHOTS`),
		"Coven does not have that add-on; give it in extra-manifests",
	},
}

const (
	whyCloud   = "nodes would wait for a cloud controller; set cloud-provider to external and give one in extra-manifests"
	whyWebhook = "kube-up's audit webhook is Google Cloud's; give your own in audit-webhook-config"
)

func whyNot(name string) string {
	for _, r := range reasons {
		if r.names.MatchString(name) {
			return r.why
		}
	}
	if isKubeUps(name) {
		return "Coven has no translation for it"
	}
	return "it is not a setting of kube-up's cluster"
}
