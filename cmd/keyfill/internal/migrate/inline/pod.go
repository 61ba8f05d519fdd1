package inline

import (
	"cmp"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/keyfill/keyfill/cmd/keyfill/internal/manifest"
	"github.com/keyfill/keyfill/internal/annotation"
)

const useASecret = "put the references on a Secret, and use it with secretKeyRef"

// expansion matches what the kubelet replaces in variables, commands and arguments.
var expansion = regexp.MustCompile(`\$\$|\$\([^)]+\)`)

func podTemplate(d manifest.Document) (path []string, ok bool) {
	if d.APIVersion == "v1" && d.Kind == "ReplicationController" {
		return []string{"spec", "template"}, true
	}
	return d.TemplatePath()
}

// A container is one of a Pod's, with those of its variables that hold references.
type container struct {
	name string
	path []string
	node *yaml.Node
	// variables are in the order of env.
	variables []variable
}

type variable struct {
	name, text string
	node       *yaml.Node
	index      int
	// braces says that it was written with ${vault:…}, which also works within other text.
	braces bool
}

func (k container) references() map[string]string {
	all := map[string]string{}
	for _, v := range k.variables {
		all[v.name] = v.text
	}
	return all
}

// convertPod turns bank-vaults' variables into annotations of the Pod, or template, at owner.
func (c *converter) convertPod(owner []string) {
	var all []string
	var users []container
	annotated := slices.ContainsFunc(entries(c.annotations(owner)), func(e entry) bool { return strings.HasPrefix(e.name(), bankPrefix) })
	for _, field := range []string{"initContainers", "containers"} {
		for i, node := range items(find(c.Find(owner...), "spec", field)) {
			k := container{name: textAt(node, "name"), node: node, path: slices.Concat(owner, []string{"spec", field, strconv.Itoa(i)})}
			if all, k.variables = append(all, k.name), c.readVariables(k); len(k.variables) > 0 {
				users = append(users, k)
			}
			if annotated && !c.bank.skip {
				c.cautionOfSources(k)
			}
		}
	}
	if len(users) == 0 || len(c.refusals) > 0 {
		return
	}

	var names []string
	for _, k := range users {
		names = append(names, k.name)
		c.checkExpansions(k)
		if !maps.Equal(k.references(), users[0].references()) {
			c.refuse(k.variables[0].node, "containers %q and %q have different references, and a Pod's annotations give the same ones to every container they reach; %s",
				users[0].name, k.name, useASecret)
		}
		c.removeVariables(k)
	}
	for _, v := range users[0].variables {
		if find(c.annotations(owner), annotation.EnvPrefix+v.name) != nil {
			c.refuse(v.node, "variable %s: an annotation already gives it; keep one of the two", v.name)
		}
		c.annotate(owner, annotation.EnvPrefix+v.name, v.text, comments(append([]*yaml.Node{v.node}, v.node.Content...)...))
	}
	c.limitTo(owner, names, all)
}

// cautionOfSources points at references that are not in this object, and that dropping
// bank-vaults' annotations would leave without a login.
func (c *converter) cautionOfSources(k container) {
	sources := slices.Concat(items(find(k.node, "envFrom")), items(find(k.node, "env")))
	i := slices.IndexFunc(sources, func(source *yaml.Node) bool {
		return cmp.Or(find(source, "configMapRef"), find(source, "secretRef"), find(source, "valueFrom", "configMapKeyRef"), find(source, "valueFrom", "secretKeyRef")) != nil
	})
	if i >= 0 {
		c.caution(sources[i], "container %q takes variables from ConfigMaps or Secrets, in which bank-vaults also resolved references; convert those before you apply it", k.name)
	}
}

func (c *converter) readVariables(k container) []variable {
	var variables []variable
	env := items(find(k.node, "env"))
	for i, node := range env {
		if c.givenUp() {
			break
		}
		v := variable{name: textAt(node, "name"), node: node, index: i}
		found, err := c.readVariable(&v, env)
		if err != nil {
			c.refuse(node, "variable %s of container %q: %v", v.name, k.name, err)
		} else if found {
			variables = append(variables, v)
		}
	}
	return variables
}

func (c *converter) readVariable(v *variable, env []*yaml.Node) (found bool, err error) {
	written := textAt(v.node, "value")
	t, err := c.bank.value(strings.ReplaceAll(written, "$$", "$"))
	if t == nil {
		return false, err
	}
	if err := c.count(t); err != nil {
		return false, err
	}
	switch {
	case len(expanded(written)) > 0:
		return false, errors.New("it uses $(NAME), which the kubelet expands and keyfill does not; write that part out, or give the reference a variable of its own as ${vault:PATH#KEY}")
	case len(validation.IsQualifiedName(annotation.EnvPrefix+v.name)) > 0:
		return false, errors.New("an annotation's name cannot spell it; " + useASecret)
	case slices.ContainsFunc(env, func(other *yaml.Node) bool { return other != v.node && textAt(other, "name") == v.name }):
		return false, errors.New("the container sets it twice; keep one")
	}
	c.reads(t)
	v.braces = bankBraces.MatchString(written)
	v.text, err = t.write(writing{form: inAnnotation, optional: c.bank.ignoreMissing})
	return true, err
}

// expanded returns each $(NAME) in text that is not escaped.
func expanded(text string) []string {
	return slices.DeleteFunc(expansion.FindAllString(text, -1), func(match string) bool { return match == "$$" })
}

// checkExpansions refuses each $(NAME) whose result would change. The kubelet expands it before
// bank-vaults has read Vault, and only below the variable. keyfill's variables come first, filled.
func (c *converter) checkExpansions(k container) {
	byUse := map[string]variable{}
	for _, v := range k.variables {
		byUse["$("+v.name+")"] = v
	}
	for i, other := range items(find(k.node, "env")) {
		name, text := textAt(other, "name"), textAt(other, "value")
		for _, use := range slices.Compact(slices.Sorted(slices.Values(expanded(text)))) {
			if v, ok := byUse[use]; ok && !c.givenUp() && (i < v.index || !v.braces && text != use) {
				c.refuse(other, "variable %s of container %q: %s does not give the value today, and would with keyfill; if it should, set %s above it as ${vault:PATH#KEY}",
					name, k.name, use, v.name)
			}
		}
	}
	for _, argument := range slices.Concat(items(find(k.node, "command")), items(find(k.node, "args"))) {
		for _, use := range slices.Compact(slices.Sorted(slices.Values(expanded(argument.Value)))) {
			if _, ok := byUse[use]; ok && !c.givenUp() {
				c.refuse(argument, "container %q: %s gives the reference's text today, and would put the value on the command line; remove it, or write the annotation by hand", k.name, use)
			}
		}
	}
}

func (c *converter) removeVariables(k container) {
	node := find(c.out, k.path...)
	env := find(node, "env")
	for _, v := range slices.Backward(k.variables) {
		env.Content = slices.Delete(env.Content, v.index, v.index+1)
	}
	if len(env.Content) == 0 {
		deleteEntry(node, "env")
	}
}

// limitTo names the containers even if they are all there are, or injected sidecars would get the values.
func (c *converter) limitTo(owner, names, all []string) {
	existing := entries(c.annotations(owner))
	i := slices.IndexFunc(existing, func(e entry) bool {
		return e.name() == annotation.Containers || strings.HasPrefix(e.name(), annotation.EnvPrefix) || strings.HasPrefix(e.name(), annotation.FilePrefix)
	})
	if i < 0 {
		c.annotate(owner, annotation.Containers, strings.Join(names, ","), "")
		return
	}
	if listed := find(c.annotations(owner), annotation.Containers); listed != nil {
		all = annotation.List(listed.Value)
	}
	if !slices.Equal(slices.Sorted(slices.Values(all)), slices.Sorted(slices.Values(names))) {
		c.refuse(existing[i].key, "keyfill's annotations here reach other containers than bank-vaults' variables do; %s", useASecret)
	}
}
