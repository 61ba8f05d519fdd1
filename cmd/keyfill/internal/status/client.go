// Package status is the logic of "keyfill status" and "keyfill refresh".
//
// Only the server has the hash key and the stores' credentials. The commands reach it through
// admission, by patching a private annotation onto a Secret, so a namespace's own rights are enough.
package status

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/keyfill/keyfill/internal/annotation"
	"github.com/keyfill/keyfill/internal/fill"
	"github.com/keyfill/keyfill/internal/kube"
	"github.com/keyfill/keyfill/resolver/ref"
)

const (
	requestTimeout = time.Minute
	// atOnce bounds the namespaces, or the Secrets, that are worked on together.
	atOnce = 8
)

var (
	dryRun = metav1.PatchOptions{FieldManager: annotation.FieldManager, DryRun: []string{metav1.DryRunAll}}
	// guessedSyntax stands in for the server's own.
	guessedSyntax = ref.Syntax{AnyStore: true, Default: "path"}
)

// A Client asks one cluster.
type Client struct {
	cluster *kube.Cluster
	// secrets returns no data.
	secrets metadata.Getter
}

// Connect calls nothing yet.
func Connect(config *rest.Config) (*Client, error) {
	config = rest.CopyConfig(config)
	config.Timeout, config.QPS, config.WarningHandler = requestTimeout, -1, rest.NoWarnings{}
	cluster, err := kube.Connect(config, "")
	if err != nil {
		return nil, err
	}
	metadataClient, err := metadata.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return &Client{cluster, metadataClient.Resource(corev1.SchemeGroupVersion.WithResource("secrets"))}, nil
}

// put takes a question to keyfill in a dry run on a Secret.
func (c *Client) put(ctx context.Context, via types.NamespacedName, question json.RawMessage) (*fill.Answer, error) {
	reply, err := c.secrets.Namespace(via.Namespace).Patch(ctx, via.Name, types.MergePatchType, fill.QuestionPatch(question), dryRun)
	if err != nil {
		return nil, err
	}
	return fill.ReadReply(reply.Annotations)
}

// ask is put for a question that must have an answer.
func (c *Client) ask(ctx context.Context, via types.NamespacedName, question json.RawMessage) (*fill.Answer, error) {
	answer, err := c.put(ctx, via, question)
	if err == nil && answer == nil {
		err = errors.New("the server is too old to answer; upgrade it")
	}
	if err != nil {
		return nil, fmt.Errorf("asking keyfill, with a dry-run patch: %w", err)
	}
	return answer, nil
}

// lacksRights tells a 403 that will last from keyfill's refusal of a request that it could not finish.
func lacksRights(err error) bool {
	return apierrors.IsForbidden(err) && !strings.Contains(err.Error(), "; try again")
}

// labelled reports whether a namespace has opted in. Many users may not read it.
func (c *Client) labelled(ctx context.Context, namespace string) (labelled, known bool) {
	live, err := c.cluster.Client.CoreV1().Namespaces().Get(ctx, namespace, metav1.GetOptions{})
	return err == nil && live.Labels[annotation.EnabledLabel] == "true", err == nil
}

// whyNotCalled explains fill.ErrNotCalled.
func (c *Client) whyNotCalled(ctx context.Context, namespace string) string {
	label := fmt.Sprintf("kubectl label --overwrite namespace %s %s=true", namespace, annotation.EnabledLabel)
	switch labelled, known := c.labelled(ctx, namespace); {
	case labelled:
		return "its namespace is labelled, but the API server does not call keyfill for it; run keyfill doctor"
	case known:
		return "its namespace is not labelled; run: " + label
	}
	return "the API server does not call keyfill for its namespace; have an admin run keyfill doctor, or: " + label
}
