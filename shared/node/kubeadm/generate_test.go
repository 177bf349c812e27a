package kubeadm

import (
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"coven/shared/host"
)

func job() Job { return Job{Config: sample(nil), Phases: []string{"certs all"}} }

func stagedAs(t *testing.T, j Job, key string) []Staged {
	t.Helper()
	inputs, err := j.Inputs()
	check(t, err)
	return []Staged{{Inputs: inputs, Files: Files{"ca.key": []byte(key)}}}
}

func wantKey(t *testing.T, s *Stage, dryRun bool, want string) {
	t.Helper()
	if files, err := s.Files(t.Context(), job(), dryRun); err != nil || string(files["ca.key"]) != want {
		t.Fatalf("got %q, %v; want %s", files, err, want)
	}
}

func TestFilesPassThroughAFolderAsSecrets(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "out")
	want := Files{"ca.key": []byte("a"), "etcd/ca.key": []byte("b")}
	check(t, want.write(dir))
	if got, err := read(dir); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
	if !host.Secret(filepath.Join(dir, "etcd/ca.key"), []byte("b")).Matches() {
		t.Error("others may read the key")
	}
}

func TestAStagePrefersTheDisk(t *testing.T) {
	s := &Stage{Path: filepath.Join(t.TempDir(), "stage.json")}
	for _, key := range []string{"first", "staged by hand"} {
		check(t, host.Save(s.Path, stagedAs(t, job(), key)))
		wantKey(t, s, false, key)
	}
}

func TestADamagedStageIsPutBackExceptInADryRun(t *testing.T) {
	s := &Stage{Path: filepath.Join(t.TempDir(), "stage.json")}
	want, err := host.Stored(s.Path, stagedAs(t, job(), "first"))
	check(t, err)
	check(t, want.Write())
	wantKey(t, s, false, "first")
	check(t, os.Truncate(s.Path, 10))
	for _, dryRun := range []bool{true, false} {
		if wantKey(t, s, dryRun, "first"); want.Matches() == dryRun {
			t.Errorf("dry run %v: the stage is repaired: %v", dryRun, want.Matches())
		}
	}
}

func TestAStageOfOtherInputsIsNotUsed(t *testing.T) {
	for name, edit := range map[string]func(*Job){
		"address": func(j *Job) { j.Config.Init.LocalAPIEndpoint.BindPort++ },
		"version": func(j *Job) { j.Config.Cluster.KubernetesVersion = "v1.2.4" },
		"kubelet": func(j *Job) { j.Config.Kubelet = NewKubelet() },
		"phases":  func(j *Job) { j.Phases = nil },
		"given":   func(j *Job) { j.Given = Files{"ca.crt": []byte("a")} },
		"patches": func(j *Job) { j.Patches = Files{"etcd+merge.json": []byte("{}")} },
	} {
		t.Run(name, func(t *testing.T) {
			other := job()
			edit(&other)
			s := &Stage{Path: filepath.Join(t.TempDir(), "stage.json"), recent: stagedAs(t, job(), "current")}
			check(t, host.Save(s.Path, stagedAs(t, other, "stale")))
			wantKey(t, s, false, "current")
		})
	}
}

func TestAStageKeepsTheFilesToGoBackTo(t *testing.T) {
	other := job()
	other.Phases = nil
	path := filepath.Join(t.TempDir(), "stage.json")
	check(t, host.Save(path, stagedAs(t, job(), "good")))
	_, err := (&Stage{Path: path, recent: stagedAs(t, other, "tried")}).Files(t.Context(), other, false)
	check(t, err)
	wantKey(t, &Stage{Path: path}, false, "good")
}

func TestOnlyItsIdentityGivesAJobNewKeys(t *testing.T) {
	was, now := job(), job()
	was.Identity, now.Identity = "first", "first"
	now.Kubeadm, now.Config.Cluster.KubernetesVersion = "newer", "v1.99.0"
	if stagedAs(t, was, "")[0].Inputs != stagedAs(t, now, "")[0].Inputs {
		t.Error("an upgrade makes new keys")
	}
	if now.Identity = "renewed"; stagedAs(t, was, "")[0].Inputs == stagedAs(t, now, "")[0].Inputs {
		t.Error("a renewal makes no new keys")
	}
}
