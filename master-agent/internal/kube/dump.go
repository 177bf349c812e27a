package kube

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"coven/shared/dump"
)

const (
	dumpPage  = 500
	dumpPages = 40
	// pageTimeout is short, since an API server without etcd takes a call and does not answer.
	pageTimeout = 8 * time.Second
	// podStartGrace is how long a pod may take to be ready before a dump names it.
	podStartGrace = time.Minute
)

// Dump adds the nodes, the pods and the Events to a dump. It writes chosen fields
// and no whole object: a pod's environment, arguments and annotations may be secret.
func Dump(ctx context.Context, client kubernetes.Interface, p *dump.Part) {
	var found dump.Findings
	core := client.CoreV1()
	if !dumpList(ctx, p, "nodes", core.Nodes().List, func(l *corev1.NodeList) (lines []string) {
		for _, n := range l.Items {
			line, problems := describeNode(n)
			lines, found.Problems = append(lines, line), append(found.Problems, problems...)
		}
		return lines
	}) {
		return
	}
	dumpList(ctx, p, "pods", core.Pods("").List, func(l *corev1.PodList) (lines []string) {
		for _, pod := range l.Items {
			line, problems := describePod(pod, time.Now())
			lines, found.Problems = append(lines, line), append(found.Problems, problems...)
		}
		return lines
	})
	dumpList(ctx, p, "events", core.Events("").List, func(l *corev1.EventList) (lines []string) {
		for _, event := range l.Items {
			e := describeEvent(event)
			lines, found.Timeline = append(lines, e.Time.UTC().Format(time.RFC3339)+" "+e.Text), append(found.Timeline, e)
		}
		return lines
	})
	p.Cluster(found)
}

// dumpList writes a file with a line for each object, and reports whether the API answered.
func dumpList[L metav1.ListInterface](ctx context.Context, p *dump.Part, name string, list func(context.Context, metav1.ListOptions) (L, error), word func(L) []string) bool {
	var lines []string
	options := metav1.ListOptions{Limit: dumpPage}
	for page := range dumpPages {
		asking, cancel := context.WithTimeout(ctx, pageTimeout)
		l, err := list(asking, options)
		if cancel(); err != nil {
			if p.Gap("the Kubernetes API does not list %s: %v", name, err); page == 0 {
				return false
			}
			break
		}
		lines = append(lines, word(l)...)
		if options.Continue = l.GetContinue(); options.Continue == "" {
			break
		} else if page == dumpPages-1 {
			p.Cut("only %d %s are listed", len(lines), name)
		}
	}
	slices.Sort(lines)
	p.File(path.Join(dump.ClusterDir, name+".txt"), strings.Join(append(lines, ""), "\n"))
	return true
}

func describeNode(n corev1.Node) (line string, problems []string) {
	line = fmt.Sprintf("%s kubelet=%s runtime=%s pods=%s cordoned=%t", n.Name, n.Status.NodeInfo.KubeletVersion, n.Status.NodeInfo.ContainerRuntimeVersion, n.Spec.PodCIDR, n.Spec.Unschedulable)
	for _, a := range n.Status.Addresses {
		line += fmt.Sprintf(" %s=%s", a.Type, a.Address)
	}
	for _, taint := range n.Spec.Taints {
		line += " taint=" + taint.ToString()
	}
	troubles := []corev1.NodeConditionType{corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure, corev1.NodeNetworkUnavailable}
	for _, c := range n.Status.Conditions {
		line += fmt.Sprintf(" %s=%s", c.Type, c.Status)
		if c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue {
			problems = append(problems, fmt.Sprintf("node %s is not ready: %s", n.Name, c.Message))
		} else if c.Status == corev1.ConditionTrue && slices.Contains(troubles, c.Type) {
			problems = append(problems, fmt.Sprintf("node %s has %s: %s", n.Name, c.Type, c.Message))
		}
	}
	return line, problems
}

func describePod(pod corev1.Pod, now time.Time) (line string, problems []string) {
	name, node := pod.Namespace+"/"+pod.Name, cmp.Or(pod.Spec.NodeName, "no node")
	ready := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue })
	line = fmt.Sprintf("%s %s ready=%t node=%s ip=%s created=%s", name, pod.Status.Phase, ready, pod.Spec.NodeName, pod.Status.PodIP, pod.CreationTimestamp.UTC().Format(time.RFC3339))
	reason := cmp.Or(pod.Status.Reason, string(pod.Status.Phase))
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		state, ended := "running", cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated)
		if c.State.Waiting != nil {
			state, reason = c.State.Waiting.Reason, c.State.Waiting.Reason
		} else if c.State.Terminated != nil {
			state = c.State.Terminated.Reason
		}
		line += fmt.Sprintf(" [%s %s restarts=%d image=%s]", c.Name, state, c.RestartCount, c.Image)
		if ended != nil && loops(c, ended, now) {
			problems = append(problems, fmt.Sprintf("pod %s on %s is crash-looping: container %s ended with status %d (%s); restarts: %d", name, node, c.Name, ended.ExitCode, ended.Reason, c.RestartCount))
		}
	}
	if problems == nil && !ready && pod.Status.Phase != corev1.PodSucceeded && now.Sub(pod.CreationTimestamp.Time) > podStartGrace {
		problems = append(problems, fmt.Sprintf("pod %s on %s is not ready: %s", name, node, reason))
	}
	return line, problems
}

// loops reports whether a container keeps crashing. It does not always show as
// backing off: it may have just ended, or be on its next try.
func loops(c corev1.ContainerStatus, ended *corev1.ContainerStateTerminated, now time.Time) bool {
	switch {
	case c.State.Waiting != nil:
		return c.State.Waiting.Reason == "CrashLoopBackOff"
	case c.State.Terminated != nil:
		return ended.ExitCode != 0 && c.RestartCount > 0
	}
	return ended.ExitCode != 0 && c.RestartCount > 1 && now.Sub(ended.FinishedAt.Time) < podStartGrace
}

// describeEvent puts an Event at the last time that it was seen.
func describeEvent(e corev1.Event) dump.Entry {
	at, count := cmp.Or(e.LastTimestamp.Time, e.EventTime.Time, e.CreationTimestamp.Time), e.Count
	if e.Series != nil {
		at, count = e.Series.LastObservedTime.Time, e.Series.Count
	}
	object := e.InvolvedObject
	text := fmt.Sprintf("%s %s %s %s: %s", e.Type, e.Reason, object.Kind, path.Join(object.Namespace, object.Name), e.Message)
	if count > 1 {
		text += fmt.Sprintf(" (%d times)", count)
	}
	return dump.Entry{Time: at, Source: "event", Text: text}
}
