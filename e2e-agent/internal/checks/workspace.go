package checks

import (
	"fmt"
	"strings"
	"sync"

	snapshotclient "github.com/kubernetes-csi/external-snapshotter/client/v8/clientset/versioned/typed/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// workspace is what all checks of a run share: the cluster's clients, a namespace, the toolbox image and a log.
type workspace struct {
	client    kubernetes.Interface
	snapshots snapshotclient.SnapshotV1Interface
	remote    remote
	namespace string
	image     string
	log       func(line string)
	logLock   sync.Mutex
}

func (w *workspace) logf(format string, args ...any) {
	if w.log == nil {
		return
	}
	w.logLock.Lock()
	defer w.logLock.Unlock()
	w.log(fmt.Sprintf(format, args...))
}

// template is a toolbox pod that runs on any node, tainted or cordoned, and under
// the strictest pod security level.
func (w *workspace) template(app string) corev1.PodTemplateSpec {
	// No registry serves the payload's images, so a pull would only hide that one is missing.
	pull := corev1.PullIfNotPresent
	if strings.HasPrefix(w.image, "localhost/") {
		pull = corev1.PullNever
	}
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{appLabel: app}},
		Spec: corev1.PodSpec{
			Tolerations:                   []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			AutomountServiceAccountToken:  new(false),
			TerminationGracePeriodSeconds: new(int64(1)),
			SecurityContext: &corev1.PodSecurityContext{
				RunAsNonRoot:   new(true),
				SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
			Containers: []corev1.Container{{
				Name:                     "toolbox",
				Image:                    w.image,
				ImagePullPolicy:          pull,
				TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
				SecurityContext: &corev1.SecurityContext{
					AllowPrivilegeEscalation: new(false),
					ReadOnlyRootFilesystem:   new(true),
					Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
				},
			}},
		},
	}
}
