package kubeup

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"coven/shared/text"
)

// Job is the variables of a kube-up job, by name.
type Job map[string]variable

type variable struct {
	value string
	// at is "FILE:LINE: " for a variable from a file.
	at string
	// expands is set if a shell would put something else in the value.
	expands bool
}

// FromEnviron takes what may be kube-up's from a process's environment.
func FromEnviron(environ []string) Job {
	job := Job{}
	for _, entry := range environ {
		if name, value, _ := strings.Cut(entry, "="); value != "" && isKubeUps(name) {
			job[name] = variable{value: value}
		}
	}
	return job
}

var (
	assignment = regexp.MustCompile(`^(?:export[ \t]+)?([A-Za-z_][A-Za-z0-9_]*)[ \t]*=[ \t]*`)
	expansion  = regexp.MustCompile("\\$[A-Za-z_({]|`")
	comment    = regexp.MustCompile(`(^|[ \t])#.*`)
	another    = regexp.MustCompile(`[ \t;][A-Z][A-Z0-9_]*=`)
)

// ReadFile takes every variable of an env file. A value with no quotes runs to
// the end of its line, spaces and all, as in the files of Kubernetes' own jobs.
func ReadFile(path string) (Job, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the env file: %w", err)
	}
	defer func() { _ = f.Close() }()
	content, err := text.Read(f)
	if err != nil {
		return nil, fmt.Errorf("cannot read the env file %s: %w", path, err)
	}
	job := Job{}
	for rest, line := content, 1; rest != ""; {
		before := rest
		rest = strings.TrimLeft(rest, " \t")
		at := fmt.Sprintf("%s:%d: ", path, line)
		switch match := assignment.FindStringSubmatch(rest); {
		case rest == "" || rest[0] == '#' || rest[0] == '\n':
			_, rest, _ = strings.Cut(rest, "\n")
		case match == nil:
			return nil, errors.New(at + "this is not NAME=VALUE; correct it, or run the file in your shell and leave out --env-file")
		default:
			var v variable
			if v, rest, err = cutValue(rest[len(match[0]):]); err != nil {
				return nil, fmt.Errorf("%scannot read %s: %w", at, match[1], err)
			}
			v.at = at
			job[match[1]] = v
		}
		line += strings.Count(before[:len(before)-len(rest)], "\n")
	}
	return job, nil
}

// cutValue reads the value that s starts with, and returns the lines after it.
func cutValue(s string) (v variable, rest string, err error) {
	if s == "" || s[0] != '"' && s[0] != '\'' {
		line, rest, _ := strings.Cut(s, "\n")
		value := strings.TrimSpace(comment.ReplaceAllString(line, ""))
		if another.MatchString(value) {
			return v, "", errors.New("a second variable seems to follow it; give each a line, or quote the value")
		}
		return variable{value: value, expands: expansion.MatchString(value)}, rest, nil
	}
	var value strings.Builder
	for i, double := 1, s[0] == '"'; i < len(s); i++ {
		switch c := s[i]; {
		case c == s[0]:
			tail, rest, _ := strings.Cut(s[i+1:], "\n")
			if strings.TrimSpace(comment.ReplaceAllString(tail, "")) != "" {
				return v, "", errors.New("text follows its closing quote; quote the whole value, and give each variable a line")
			}
			v.value = value.String()
			return v, rest, nil
		case double && c == '\\' && i+1 < len(s) && strings.IndexByte("\"\\$`\n", s[i+1]) >= 0:
			if i++; s[i] != '\n' {
				value.WriteByte(s[i])
			}
		default:
			if double && (c == '$' || c == '`') && expansion.MatchString(s[i:min(i+2, len(s))]) {
				v.expands = true
			}
			value.WriteByte(c)
		}
	}
	return v, "", errors.New("its quote never closes; close it")
}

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
