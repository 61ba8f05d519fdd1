package aggregation

import (
	"encoding/json"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ServeDiscovery adds what the API server asks of an aggregated API. It is the same for every
// installation and holds no secret, so anyone is answered.
func ServeDiscovery(mux *http.ServeMux) {
	// With only "create", no controller and no "kubectl get all" tries to list it.
	resources, _ := json.Marshal(metav1.APIResourceList{ // holds nothing that can fail to marshal
		TypeMeta:     metav1.TypeMeta{APIVersion: "v1", Kind: "APIResourceList"},
		GroupVersion: Group + "/" + Version,
		APIResources: []metav1.APIResource{{Name: Resource, SingularName: "keyfillreview", Kind: "KeyfillReview", Verbs: metav1.Verbs{"create"}}},
	})
	for path, document := range map[string][]byte{
		"/apis/" + Group + "/" + Version: resources,
		// Without these two, the API server would log an error every minute.
		"/openapi/v2": []byte(`{"swagger": "2.0", "info": {"title": "keyfill", "version": "` + Version + `"}, "paths": {}}`),
		"/openapi/v3": []byte(`{"paths": {}}`),
	} {
		mux.HandleFunc("GET "+path, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_, _ = w.Write(document) // the caller has gone
		})
	}
}
