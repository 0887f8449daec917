#include "ir/nest.h"

#include <bit>

#include "ir/error.h"

namespace pysuper {
namespace {

using LoopSet = std::uint64_t;

class Nester {
 public:
  explicit Nester(const TBGraph& graph)
      : graph_(graph),
        around_(graph.loops.size()),
        value_done_(graph.values.size()),
        loop_state_(graph.loops.size()) {}

  Nest run() {
    find_scopes();
    for (size_t store = 0; store < graph_.stores.size(); ++store) place_store(store, -1, nest_.body);
    return std::move(nest_);
  }

 private:
  enum class State : std::uint8_t { waiting, open, closed };

  LoopSet loops_walking(AxisSet axes) const {
    LoopSet loops = 0;
    for (int axis : members(axes)) {
      if (int loop = graph_.loop_of(bit(axis)); loop >= 0) loops |= bit(loop);
    }
    return loops;
  }

  int innermost(LoopSet loops) const {
    for (int loop : members(loops)) {
      if (!(loops & ~around_[loop] & ~bit(loop))) return loop;
    }
    require(!loops, "a value needs two loops of which neither is inside the other");
    return -1;
  }

  void find_scopes() {
    std::vector<LoopSet> statement_needs, result_needs;
    for (const Value& value : graph_.values) {
      LoopSet needs = loops_walking(axes_of(value.index));
      const bool follows = value.follows();
      for (int operand : value.operands()) needs |= (follows ? statement_needs : result_needs)[operand];
      const LoopSet own = loops_walking(value.over);
      statement_needs.push_back(needs | own);
      result_needs.push_back(needs & ~own);
      if (own) around_[std::countr_zero(own)] |= needs & ~own;
    }
    std::vector<LoopSet> store_needs;
    for (const Store& store : graph_.stores) {
      store_needs.push_back(loops_walking(store.axes()));
      for (int operand : store.operands()) store_needs.back() |= result_needs[operand];
    }
    const int count = graph_.loops.size();
    for (int loop = 0; loop < count; ++loop) {
      around_[loop] |= loops_walking(graph_.loops[loop].bounding_axes());
    }
    for (int via = 0; via < count; ++via) {
      for (LoopSet& around : around_) around |= around & bit(via) ? around_[via] : 0;
    }
    for (int loop = 0; loop < count; ++loop) {
      require(!(around_[loop] & bit(loop)), "two loops are each inside the other");
      nest_.parent.push_back(innermost(around_[loop]));
    }
    for (LoopSet needs : statement_needs) nest_.scope.push_back(innermost(needs));
    for (LoopSet needs : store_needs) store_scope_.push_back(innermost(needs));
  }

  bool inside(int scope, int loop) const {
    return scope == loop || (scope >= 0 && around_[scope] & bit(loop));
  }

  // The loop directly under `outer` on the way down to `scope`.
  int child_toward(int scope, int outer) const {
    while (scope >= 0 && nest_.parent[scope] != outer) scope = nest_.parent[scope];
    return scope;
  }

  void place_store(int store, int scope, std::vector<Statement>& body) {
    if (store_scope_[store] != scope) return place_loop(child_toward(store_scope_[store], scope), body);
    for (int operand : graph_.stores[store].operands()) place_value(operand, scope, body);
    body.push_back({Statement::Kind::store, store});
  }

  // Makes a value available in `scope`, whose statements so far are `body`.
  void place_value(int id, int scope, std::vector<Statement>& body) {
    if (nest_.scope[id] != scope) {
      const int child = child_toward(nest_.scope[id], scope);
      if (child >= 0) place_loop(child, body);
      return;  // else it belongs further out, and was placed before this loop began
    }
    if (value_done_[id]) return;
    value_done_[id] = true;
    for (int operand : graph_.values[id].operands()) place_value(operand, scope, body);
    body.push_back({Statement::Kind::value, id});
  }

  void place_loop(int loop, std::vector<Statement>& outer) {
    if (loop_state_[loop] == State::closed) return;
    require(loop_state_[loop] == State::waiting, "a loop needs one of its own results");
    loop_state_[loop] = State::open;
    const auto place_before = [&](int operand) {
      if (!inside(nest_.scope[operand], loop)) place_value(operand, nest_.parent[loop], outer);
    };
    for (const Limit& limit : graph_.loops[loop].limits) {
      const int scope = nest_.scope[limit.value];
      require(scope < 0 || !inside(scope, loop), "a loop's limit must exist before it");
      place_before(limit.value);
    }
    std::vector<int> results;
    for (size_t id = 0; id < graph_.values.size(); ++id) {
      if (!inside(nest_.scope[id], loop)) continue;
      const Value& value = graph_.values[id];
      const bool follows = value.follows();
      for (int operand : value.operands()) {
        require(follows || graph_.loop_of(graph_.values[operand].over) != loop,
                "a loop needs one of its own results");
        place_before(operand);
      }
      if (graph_.loop_of(value.over) == loop) results.push_back(id);
    }
    std::vector<int> stores;
    for (size_t store = 0; store < graph_.stores.size(); ++store) {
      if (!inside(store_scope_[store], loop)) continue;
      for (int operand : graph_.stores[store].operands()) {
        require(graph_.loop_of(graph_.values[operand].over) != loop, "a loop stores one of its own results");
        place_before(operand);
      }
      stores.push_back(store);
    }
    const std::vector<Carry>& carries = graph_.loops[loop].carries;
    for (const Carry& carry : carries) {
      require(graph_.loop_of(graph_.values[carry.next].over) != loop,
              "a loop carries one of its own results");
      place_before(carry.next);
    }
    Statement statement{Statement::Kind::loop, loop};
    for (const Carry& carry : carries) place_value(carry.state, loop, statement.body);
    for (int id : results) place_value(id, loop, statement.body);
    for (int store : stores) place_store(store, loop, statement.body);
    for (const Carry& carry : carries) place_value(carry.next, loop, statement.body);
    outer.push_back(std::move(statement));
    loop_state_[loop] = State::closed;
  }

  const TBGraph& graph_;
  Nest nest_;
  std::vector<LoopSet> around_;  // every loop that encloses each loop
  std::vector<int> store_scope_;
  std::vector<bool> value_done_;
  std::vector<State> loop_state_;
};

}  // namespace

Nest nest_of(const TBGraph& graph) { return Nester(graph).run(); }

}  // namespace pysuper
