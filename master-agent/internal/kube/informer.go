package kube

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"coven/shared/waiting"
)

// reconnectEvery is the pause between a watch's calls to an API server that is not serving.
const reconnectEvery = time.Second

// reconnecting has an informer's watch wait for the API server. The informer's own pause grows to
// a minute and ignores its context, so a term of the leader could not end, nor the next one begin.
func reconnecting(source *cache.ListWatch) *cache.ListWatch {
	return &cache.ListWatch{
		ListWithContextFunc: source.ListWithContext,
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			for {
				w, err := source.WatchWithContext(ctx, options)
				if !utilnet.IsConnectionRefused(err) && !apierrors.IsTooManyRequests(err) {
					return w, err
				}
				if !waiting.Sleep(ctx, reconnectEvery) {
					return nil, ctx.Err()
				}
			}
		},
	}
}

func onAnyEvent(f func()) cache.ResourceEventHandler {
	return cache.ResourceEventHandlerFuncs{AddFunc: func(any) { f() }, UpdateFunc: func(_, _ any) { f() }, DeleteFunc: func(any) { f() }}
}
