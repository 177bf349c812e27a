//go:build cluster

package driver

import (
	"context"
	"crypto/rand"
	"os"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/kubernetes-csi/csi-test/v5/pkg/sanity"
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"google.golang.org/grpc"

	h "coven/test/harness"
)

// absentIDs are well formed, so that the driver has to ask Ceph.
type absentIDs struct {
	sanity.DefaultIDGenerator
	prefix string
}

func (a absentIDs) GenerateUniqueValidVolumeID() string { return a.prefix + rand.Text() }

func testSanity(t *testing.T, w *world) {
	n := w.b
	for _, use := range []string{ext4, xfs, block, cephfs} {
		config := sanity.NewTestConfig()
		config.Address, config.ControllerAddress = "unix://"+n.path(nodeSocket), "unix://"+w.ceph.path(w.socket)
		config.TargetPath, config.StagingPath = home+"/sanity-target", home+"/sanity-staging"
		config.TestVolumeSize, config.TestVolumeExpandSize, config.IdempotentCount = size, 2*size, 2
		config.IDGen = absentIDs{prefix: "rbd:" + pool + "/"}
		makeDir := func(path string) (string, error) { return path, os.MkdirAll(n.path(path), 0o755) }
		remove := func(path string) error { return os.Remove(n.path(path)) }
		config.CreateTargetDir, config.CreateStagingDir, config.RemoveTargetPath, config.RemoveStagingPath = makeDir, makeDir, remove, remove
		config.CheckPath = func(path string) (sanity.PathKind, error) {
			return sanity.CheckPath(n.path(path), &sanity.TestConfig{})
		}
		switch use {
		case block:
			config.TestVolumeAccessType = block
		case cephfs:
			config.TestVolumeParameters = map[string]string{"type": cephfs}
			config.IDGen = absentIDs{prefix: "cephfs:" + w.admin.FileSystem + "/"}
		default:
			config.DialOptions = append(config.DialOptions, withFSType(use))
			config.ControllerDialOptions = append(config.ControllerDialOptions, withFSType(use))
		}
		ginkgo.Describe(use, func() { t.Cleanup(sanity.GinkgoTest(&config).Finalize) })
	}
	suite, reporter := ginkgo.GinkgoConfiguration()
	// The controller has no list of nodes: Kubernetes has, and attaches only to those.
	suite.SkipStrings = []string{"should fail when the node does not exist"}
	reporter.NoColor, reporter.Succinct, reporter.SilenceSkips = true, true, true
	gomega.RegisterFailHandler(ginkgo.Fail)
	h.Equal(t, "the suite passed", ginkgo.RunSpecs(t, "csi-sanity", suite, reporter), true)
}

// withFSType fills in the file system, for which the suite has no setting.
func withFSType(name string) grpc.DialOption {
	return grpc.WithUnaryInterceptor(func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, call grpc.UnaryInvoker, options ...grpc.CallOption) error {
		var capabilities []*csi.VolumeCapability
		switch r := request.(type) {
		case interface{ GetVolumeCapability() *csi.VolumeCapability }:
			capabilities = append(capabilities, r.GetVolumeCapability())
		case interface {
			GetVolumeCapabilities() []*csi.VolumeCapability
		}:
			capabilities = r.GetVolumeCapabilities()
		}
		for _, c := range capabilities {
			if mount := c.GetMount(); mount != nil {
				mount.FsType = name
			}
		}
		return call(ctx, method, request, reply, conn, options...)
	})
}
