package ref

import (
	"slices"
	"strconv"

	"k8s.io/client-go/util/jsonpath"
)

const maxJSONPathLength = 1024

// A pathItem is one run of text or one {action} of a JSONPath template.
//
// kubectl's library parses the template, and keyfill evaluates it. The library's evaluator visits
// an object's fields in random order, cannot compare a number that has kept its digits, quotes
// values in its errors, and has no bound on its work.
type pathItem struct {
	steps []jsonpath.Node
	// ranges marks {range steps}body{end}.
	ranges bool
	body   []pathItem
}

func parseJSONPath(expression string) ([]pathItem, error) {
	if len(expression) > maxJSONPathLength {
		return nil, tooLarge(byteSize(maxJSONPathLength)+" for a jsonPath expression", "shorten it")
	}
	invalid := problem("the jsonPath expression is not valid",
		`write it as for kubectl, in braces: {.db.password}, {.ca\.crt}, {.users[?(@.name=="app")].password}`)
	parsed, err := jsonpath.Parse("", expression)
	// With no action, the result would be the expression itself.
	if err != nil || !slices.ContainsFunc(parsed.Root.Nodes, func(n jsonpath.Node) bool { return n.Type() == jsonpath.NodeList }) {
		return nil, invalid
	}
	open := []pathItem{{}} // the template, then each range that has not ended
	for _, node := range parsed.Root.Nodes {
		item := pathItem{steps: []jsonpath.Node{node}}
		if action, ok := node.(*jsonpath.ListNode); ok {
			item.steps = action.Nodes
		}
		switch word := keyword(item.steps); {
		case word == "range" && validSteps(item.steps[1:]):
			open = append(open, pathItem{steps: item.steps[1:], ranges: true})
			continue
		case word == "end" && len(item.steps) == 1 && len(open) > 1:
			item, open = open[len(open)-1], open[:len(open)-1]
		case !validSteps(item.steps):
			return nil, invalid
		}
		open[len(open)-1].body = append(open[len(open)-1].body, item)
	}
	if len(open) > 1 {
		return nil, problem("the jsonPath expression has a {range} with no {end}", "add {end}")
	}
	return open[0].body, nil
}

func keyword(steps []jsonpath.Node) string {
	if len(steps) > 0 {
		if word, ok := steps[0].(*jsonpath.IdentifierNode); ok {
			return word.Name
		}
	}
	return ""
}

// validSteps refuses what the library's parser lets by and its evaluator would not.
func validSteps(steps []jsonpath.Node) bool {
	return !slices.ContainsFunc(steps, func(node jsonpath.Node) bool {
		switch node := node.(type) {
		case *jsonpath.IdentifierNode:
			return true
		case *jsonpath.ArrayNode:
			return node.Params[2].Known && node.Params[2].Value <= 0
		case *jsonpath.FilterNode:
			_, compares := comparisons[node.Operator]
			return !compares && node.Operator != "exists" || !validSteps(node.Left.Nodes) || !validSteps(node.Right.Nodes)
		case *jsonpath.UnionNode:
			return slices.ContainsFunc(node.Nodes, func(l *jsonpath.ListNode) bool { return !validSteps(l.Nodes) })
		}
		return false
	})
}

// jsonPath gives a lone match as it is, so that an object stays one. Anything more is text.
func jsonPath(e *Evaluator, in *value, c call) (*value, error) {
	doc, err := e.document(in)
	if err != nil {
		return nil, err
	}
	path, err := parseJSONPath(c.args[0])
	if err != nil {
		return nil, err
	}
	if len(path) == 1 && !path[0].ranges {
		matches, err := e.mustMatch(doc, path[0].steps)
		if err != nil {
			return nil, err
		}
		if len(matches) == 1 {
			return matches[0], nil
		}
	}
	return e.build(func(b *buffer) error { return e.printPath(b, doc, path) })
}

func (e *Evaluator) mustMatch(in *value, steps []jsonpath.Node) ([]*value, error) {
	w := pathWalk{work: &e.work}
	matches, err := w.follow([]*value{in}, steps)
	if err == nil && len(matches) == 0 {
		return nil, w.noMatch()
	}
	return matches, err
}

func (e *Evaluator) printPath(b *buffer, in *value, items []pathItem) error {
	for _, item := range items {
		if item.ranges {
			if err := e.printRange(b, in, item); err != nil {
				return err
			}
			continue
		}
		matches, err := e.mustMatch(in, item.steps)
		if err != nil {
			return err
		}
		for i, match := range matches {
			text, err := e.text(match)
			if err != nil {
				return err
			}
			if i > 0 {
				b.write(" ")
			}
			if b.write(text); b.full {
				return valueTooLarge()
			}
		}
	}
	return nil
}

// printRange takes an empty array for no lines, and an absent one for absent.
func (e *Evaluator) printRange(b *buffer, in *value, item pathItem) error {
	w := pathWalk{work: &e.work}
	matches, err := w.follow([]*value{in}, item.steps)
	if err != nil {
		return err
	}
	if len(matches) == 0 && w.lacking != nil {
		return w.noMatch()
	}
	for _, match := range matches {
		if err := e.printPath(b, match, item.body); err != nil {
			return err
		}
	}
	return nil
}

// A pathWalk follows steps, and remembers where a named field was last missing.
type pathWalk struct {
	work    *meter
	lacking *value
	missing string
}

func (w *pathWalk) noMatch() error {
	return &missingName{what: "field selected by jsonPath", object: w.lacking, name: w.missing}
}

const matchWork = 24

func (w *pathWalk) follow(current []*value, steps []jsonpath.Node) ([]*value, error) {
	if err := w.work.spend(matchWork * (1 + len(steps))); err != nil {
		return nil, err
	}
	for _, node := range steps {
		next, err := w.advance(current, node)
		if err != nil {
			return nil, err
		}
		if field, ok := node.(*jsonpath.FieldNode); ok && len(next) == 0 && len(current) > 0 {
			w.lacking, w.missing = current[0], field.Value
		}
		current = next
	}
	return current, nil
}

func (w *pathWalk) advance(current []*value, node jsonpath.Node) ([]*value, error) {
	var next []*value
	switch node := node.(type) {
	case *jsonpath.TextNode:
		return []*value{newText(node.Text)}, nil
	case *jsonpath.UnionNode:
		for _, branch := range node.Nodes {
			matches, err := w.follow(current, branch.Nodes)
			if err != nil {
				return nil, err
			}
			next = append(next, matches...)
		}
		return next, nil
	}
	for _, in := range current {
		matches, err := w.step(in, node)
		if err != nil {
			return nil, err
		}
		if err := w.work.spend(matchWork * (1 + len(matches))); err != nil {
			return nil, err
		}
		next = append(next, matches...)
	}
	return next, nil
}

func (w *pathWalk) step(in *value, node jsonpath.Node) ([]*value, error) {
	switch node := node.(type) {
	case *jsonpath.FieldNode:
		if field, ok := in.fields[node.Value]; ok {
			return []*value{field}, nil
		}
		if node.Value == "" { // {.} is the value itself
			return []*value{in}, nil
		}
	case *jsonpath.WildcardNode:
		return in.children(), nil
	case *jsonpath.RecursiveNode:
		return w.descend(nil, in)
	case *jsonpath.ArrayNode:
		return slice(in, node.Params)
	case *jsonpath.FilterNode:
		return w.filter(in, node)
	case *jsonpath.IntNode:
		return []*value{newScalar(numberKind, strconv.Itoa(node.Value))}, nil
	case *jsonpath.FloatNode:
		return []*value{newScalar(numberKind, strconv.FormatFloat(node.Value, 'f', -1, 64))}, nil
	case *jsonpath.BoolNode:
		return []*value{newScalar(boolKind, strconv.FormatBool(node.Value))}, nil
	}
	return nil, nil
}

// descend adds in, and every object and array within it, to found.
func (w *pathWalk) descend(found []*value, in *value) ([]*value, error) {
	children := in.children()
	err := w.work.spend(matchWork * len(children))
	if len(children) > 0 {
		found = append(found, in)
	}
	for i := 0; i < len(children) && err == nil; i++ {
		found, err = w.descend(found, children[i])
	}
	return found, err
}

func notAnArray(in *value) error {
	if in.kind == nullKind {
		return nil
	}
	return problem("jsonPath indexes or filters something that is not an array", "check the expression against the secret; {.*} gives an object's values")
}

func slice(in *value, params [3]jsonpath.ParamsEntry) ([]*value, error) {
	if in.kind != arrayKind {
		return nil, notAnArray(in)
	}
	start, end, stride := params[0].Value, len(in.items), 1
	if start < 0 {
		start += len(in.items)
	}
	switch stop := params[1]; {
	case stop.Derived:
		end = start + 1
	case stop.Known && stop.Value < 0:
		end += stop.Value
	case stop.Known:
		end = stop.Value
	}
	if start < 0 || start > end || end > len(in.items) {
		return nil, nil
	}
	if params[2].Known {
		stride = min(params[2].Value, len(in.items)+1)
	}
	var items []*value
	for i := start; i < end; i += stride {
		items = append(items, in.items[i])
	}
	return items, nil
}
