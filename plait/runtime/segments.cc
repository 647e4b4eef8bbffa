// Cuts a plan into segments. stages.cc makes them ready, and run_segments.cc runs them.
#include "plait/runtime/segments.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>
#include <utility>

namespace plait {

using passes::Buffer;
using passes::Plan;
using passes::Step;

size_t Segment::find(int buffer) const {
  return std::ranges::lower_bound(uses, buffer, {}, &Use::buffer) - uses.begin();
}

class SegmentedPlan::Cutter {
 public:
  // The names that are known by now.
  using Scope = std::unordered_set<std::string>;

  // What the step that runs a body provides.
  struct Caller {
    std::span<const Location> inputs, results;
  };

  Cutter(SegmentedPlan& whole, Scope& scope, const Plan& plan, const Caller* caller)
      : whole_(whole), scope_(scope), plan_(plan), caller_(caller), lives_(plan.buffers.size()) {}

  std::vector<const Segment*> cut() {
    make_segments();
    locate_buffers();
    for (size_t i = 0; i < segments_.size(); ++i) add_uses(i);
    for (const int buffer : plan_.arena) {
      Segment& segment = *segments_[lives_[buffer].value().first];
      segment.arena.push_back(segment.find(buffer));
    }
    for (const Requirement& requirement : plan_.requirements)
      segments_[known_at(names_in(requirement))]->checks.push_back(check_of(requirement, nullptr));
    for (const TensorType* type : widest_types())
      segments_[known_at(names_in(type->shape))]->types.push_back(type_of(*type));
    bind_sizes();
    return {segments_.begin(), segments_.end()};
  }

 private:
  // The first and the last segment that touch a buffer.
  struct Life {
    size_t first, last;
  };

  template <typename Visit>
  void for_each_buffer(const Step& step, Visit visit) const {
    for (const int value : step.inputs) visit(plan_.values[value].buffer);
    for (const int value : step.outputs) visit(plan_.values[value].buffer);
    for (const int arena : step.arenas) visit(arena);
  }

  void make_segments() {
    size_t first = 0;
    for (const size_t end : passes::segment_ends(plan_)) {
      const size_t position = segments_.size();
      Segment& segment = *segments_.emplace_back(&whole_.segments_.emplace_back());
      segment.plan = &plan_;
      segment.steps = std::span(plan_.steps).subspan(first, end - first);
      segment.number = whole_.segments_.size() - 1;
      first = end;
      for (const Step& step : segment.steps) {
        for_each_buffer(step, [&](int buffer) {
          lives_[buffer] = {lives_[buffer] ? lives_[buffer]->first : position, position};
        });
        if (step.measures) known_from_[step.measures->atom()->name] = position + 1;
      }
    }
  }

  // The first segment in which all of `names` are known.
  size_t known_at(const std::vector<std::string>& names) const {
    size_t segment = 0;
    for (const std::string& name : names) {
      if (const auto found = known_from_.find(name); found != known_from_.end())
        segment = std::max(segment, found->second);
    }
    return segment;
  }

  Formula formula(const Dim& dim) const { return whole_.executable_->formula(dim); }

  Segment::Check check_of(const Requirement& requirement, const Node* node) const {
    return {{requirement.relation, formula(requirement.left), formula(requirement.right)},
            &requirement,
            node};
  }

  Segment::Type type_of(const TensorType& type) const {
    Segment::Type made{&type, {}};
    for (const Dim& extent : type.shape) made.extents.push_back(formula(extent));
    return made;
  }

  // Of the plan's types with one shape, only the widest can be the first to grow too large.
  std::vector<const TensorType*> widest_types() const {
    std::vector<const TensorType*> types;
    std::unordered_map<std::string, size_t> positions;
    for (const TensorType& type : plan_.dynamic_types) {
      const auto [found, added] = positions.emplace(cat(type.shape), types.size());
      if (added) types.push_back(&type);
      if (type.dtype.bytes() > types[found->second]->dtype.bytes()) types[found->second] = &type;
    }
    return types;
  }

  Location new_held(const Buffer& buffer) {
    return {
        .kind = Location::Kind::kHeld, .position = whole_.held_count_++, .memory = buffer.memory};
  }

  void locate_buffers() {
    for (const Buffer& buffer : plan_.buffers) {
      Location& location = locations_.emplace_back(Location::of(buffer));
      if (buffer.held) {
        location = new_held(buffer);
      } else if (caller_ != nullptr &&
                 (buffer.kind == Buffer::Kind::kInput || buffer.kind == Buffer::Kind::kResult)) {
        const auto given = buffer.kind == Buffer::Kind::kInput ? caller_->inputs : caller_->results;
        PLAIT_CHECK(buffer.position < given.size(), "a body takes what its step provides");
        location = given[buffer.position];
      }
    }
    for (size_t i = 0; caller_ == nullptr && i < plan_.results.size(); ++i) {
      const passes::Stored& result = plan_.values[plan_.results[i]];
      const size_t known = known_at(names_in(result.type.shape));
      const std::optional<Life>& life = lives_[result.buffer];
      if (!life) {
        whole_.late_results_.push_back({i, std::nullopt});
      } else if (life->first < known) {
        locations_[result.buffer] = new_held(plan_.buffers[result.buffer]);
        whole_.late_results_.push_back({i, locations_[result.buffer].position});
      } else {
        segments_[life->first]->results.push_back({i, type_of(result.type)});
      }
    }
  }

  void add_uses(size_t position) {
    Segment& segment = *segments_[position];
    const int count = static_cast<int>(segment.steps.size());
    std::map<int, Segment::Use> uses;
    for (int i = 0; i < count; ++i) {
      for_each_buffer(segment.steps[i], [&](int buffer) {
        uses.try_emplace(buffer, Segment::Use{buffer, locations_[buffer], i}).first->second.last =
            i;
      });
    }
    for (auto& [buffer, use] : uses) {
      const Life& life = lives_[buffer].value();
      use.temporary = plan_.buffers[buffer].kind == Buffer::Kind::kTemporary;
      use.bytes = formula(plan_.buffers[buffer].bytes);
      if (life.first < position) use.first = 0;
      if (life.last > position) use.last = count - 1;
      // What a body is given belongs to its caller.
      if (use.location.kind == Location::Kind::kHeld && (use.temporary || caller_ == nullptr)) {
        if (life.first == position) segment.born.push_back(segment.uses.size());
        if (life.last == position && use.temporary) segment.dying.push_back(segment.uses.size());
      }
      segment.uses.push_back(use);
    }
  }

  // Goes through the segments as a run would, with the names that are known at each.
  void bind_sizes() {
    std::vector<std::string> added;
    for (size_t i = 0; i < segments_.size(); ++i) {
      Segment& segment = *segments_[i];
      const Step* last = segment.steps.empty() ? nullptr : &segment.steps.back();
      if (last != nullptr && passes::has_segmented_body(*last)) cut_bodies(segment, *last);
      find_sizes(segment);
      if (last == nullptr || !last->measures) continue;
      const std::string& name = last->measures->atom()->name;
      segment.measures = whole_.executable_->size_position(name);
      const bool is_new = scope_.insert(name).second;
      PLAIT_CHECK(is_new, quote(name), " is measured where it has a value");
      added.push_back(name);
      // The source's come first, for they have the better words.
      std::vector<Segment::Check> checks;
      for (const SourceRequirements::Entry* entry : whole_.requirements_->on_found(name)) {
        if (std::ranges::all_of(names_in(entry->requirement),
                                [&](const std::string& other) { return scope_.contains(other); }))
          checks.push_back(check_of(entry->requirement, entry->node));
      }
      std::vector<Segment::Check>& next = segments_[i + 1]->checks;
      next.insert(next.begin(), checks.begin(), checks.end());
    }
    for (const std::string& name : added) scope_.erase(name);
  }

  void find_sizes(Segment& segment) const {
    std::vector<Dim> dims;
    const auto add = [&](const std::vector<Dim>& more) {
      dims.insert(dims.end(), more.begin(), more.end());
    };
    for (const Segment::Use& use : segment.uses) dims.push_back(plan_.buffers[use.buffer].bytes);
    for (const Step& step : segment.steps) {
      if (segment.bodies.empty()) add(passes::sizes_needed(plan_, step));
    }
    for (const Segment::Check& check : segment.checks)
      add({check.requirement->left, check.requirement->right});
    for (const Segment::Type& type : segment.types) add(type.type->shape);
    for (const Segment::Result& result : segment.results) add(result.type.type->shape);
    for (const std::string& name : names_in(dims)) {
      PLAIT_CHECK(scope_.contains(name), "a segment needs ", quote(name), " before it is known");
      segment.sizes.push_back(whole_.executable_->size_position(name));
    }
  }

  void cut_bodies(Segment& segment, const Step& step) {
    std::vector<Location> inputs, results;
    for (const int value : step.inputs) inputs.push_back(locations_[plan_.values[value].buffer]);
    for (const int value : step.outputs) results.push_back(locations_[plan_.values[value].buffer]);
    const bool is_while = step.control == Control::kWhile;
    segment.decider = is_while ? new_held(result_buffer(step.bodies[0], 0)) : inputs.at(0);
    if (is_while) results = {segment.decider};
    const Caller caller{std::span(inputs).subspan(is_while ? 0 : 1), results};
    for (const Plan& body : step.bodies)
      segment.bodies.push_back(Cutter(whole_, scope_, body, &caller).cut());
  }

  SegmentedPlan& whole_;
  Scope& scope_;
  const Plan& plan_;
  const Caller* caller_;  // Null for the outermost plan.
  std::vector<Segment*> segments_;
  std::vector<std::optional<Life>> lives_;  // By buffer.
  std::vector<Location> locations_;         // By buffer.
  // For each size that this plan measures, the segment after that.
  std::unordered_map<std::string, size_t> known_from_;
};

SegmentedPlan::SegmentedPlan(std::shared_ptr<const Executable> executable,
                             std::shared_ptr<const SourceRequirements> requirements, Checks checks)
    : executable_(std::move(executable)), requirements_(std::move(requirements)), checks_(checks) {
  const std::span<const std::string> symbols = executable_->symbols();
  Cutter::Scope scope(symbols.begin(), symbols.end());
  outermost_ = Cutter(*this, scope, executable_->plan(), nullptr).cut();
}

}  // namespace plait
