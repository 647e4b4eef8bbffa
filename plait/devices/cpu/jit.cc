#include "plait/devices/cpu/jit.h"

#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/Analysis/TypeBasedAliasAnalysis.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/ExecutionEngine/Orc/AbsoluteSymbols.h>
#include <llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h>
#include <llvm/ExecutionEngine/Orc/SelfExecutorProcessControl.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Pass.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>
#include <llvm/Transforms/InstCombine/InstCombine.h>
#include <llvm/Transforms/Scalar.h>
#include <llvm/Transforms/Utils.h>
#include <pthread.h>

#include <algorithm>
#include <mutex>

#include "plait/core/error.h"
#include "plait/devices/cpu/translate.h"

namespace plait::cpu {
namespace {

namespace orc = llvm::orc;

void check(llvm::Error error) {
  if (error)
    fail(ErrorKind::kDevice, "cpu: cannot load generated code: ", toString(std::move(error)));
}

template <typename T>
T checked(llvm::Expected<T> result) {
  check(result.takeError());
  return std::move(*result);
}

const llvm::Triple& process_triple() {
  static const auto& triple = *new llvm::Triple(llvm::sys::getProcessTriple());
  return triple;
}

const llvm::Target& native_backend() {
  static const llvm::Target* const backend = [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
    std::string error;
    const llvm::Target* found = llvm::TargetRegistry::lookupTarget(process_triple(), error);
    if (found == nullptr) fail(ErrorKind::kDevice, "cpu: ", error);
    return found;
  }();
  return *backend;
}

// The kernel arrives tiled and vectorised, so these only tidy it. They share the back end's pass
// manager, and with it their analyses.
void add_optimisations(llvm::legacy::PassManager& passes, llvm::TargetMachine& machine) {
  passes.add(llvm::createTargetTransformInfoWrapperPass(machine.getTargetIRAnalysis()));
  passes.add(llvm::createTypeBasedAAWrapperPass());
  passes.add(llvm::createPromoteMemoryToRegisterPass());
  passes.add(llvm::createEarlyCSEPass(/*UseMemorySSA=*/true));
  passes.add(llvm::createInstructionCombiningPass());
  passes.add(llvm::createCFGSimplificationPass());
  passes.add(llvm::createLICMPass());
  passes.add(llvm::createEarlyCSEPass());
}

// Some passes take quadratic time in the length of a block, and the rest are slow enough in all.
bool is_huge(const llvm::Module& module) {
  constexpr size_t kMostInBlock = 8'000, kMostInAll = 60'000;
  size_t total = 0;
  for (const llvm::Function& function : module) {
    for (const llvm::BasicBlock& block : function) {
      total += block.size();
      if (block.size() > kMostInBlock || total > kMostInAll) return true;
    }
  }
  return false;
}

// Puts locals in registers, which keeps the frame small, and has every optional pass do nothing.
void leave_unoptimised(llvm::Module& module) {
  llvm::legacy::PassManager passes;
  passes.add(llvm::createPromoteMemoryToRegisterPass());
  passes.run(module);
  for (llvm::Function& function : module) {
    if (function.isDeclaration()) continue;
    function.addFnAttr(llvm::Attribute::OptimizeNone);
    function.addFnAttr(llvm::Attribute::NoInline);
  }
}

// A lean one drops these of the back end's passes, and so the analyses that they ask for. The
// search for better addresses takes as long as all else on a user's stencil, whose neighbouring
// elements already share one, and the processor orders instructions as well by itself.
class Passes final : public llvm::legacy::PassManager {
 public:
  explicit Passes(bool lean) : lean_(lean) {}

  void add(llvm::Pass* pass) override {
    std::unique_ptr<llvm::Pass> owned(pass);
    const llvm::StringRef name = pass->getPassName();
    const bool is_dear = name == "Loop Strength Reduction" ||
                         name == "Canonicalize Freeze Instructions in Loops" ||
                         name == "Post RA top-down list latency scheduler";
    if (!lean_ || !is_dear) PassManager::add(owned.release());
  }

 private:
  bool lean_;
};

// Each kernel is a library of its own, so all can have one name and each can be unloaded alone.
class Loader {
 public:
  // Never destroyed, since kernels may be dropped while the process exits.
  static Loader& instance() {
    static Loader& loader = *new Loader;
    return loader;
  }

  Code load(std::string_view object) {
    // Declared before the lock, which unloading takes.
    const auto loaded = std::make_shared<Loaded>();
    const std::lock_guard lock(mutex_);
    loaded->library = &session_.createBareJITDylib(std::to_string(++loads_));
    loaded->library->addToLinkOrder(functions_);
    check(linker_.add(*loaded->library, llvm::MemoryBuffer::getMemBufferCopy(object)));
    auto symbol = session_.lookup({loaded->library}, kEntryName);
    // The lookup only says that linking failed; the reason was reported before.
    if (!symbol) check(joinErrors(llvm::createStringError(reported_), symbol.takeError()));
    loaded->entry = symbol->getAddress().toPtr<Entry>();
    return {loaded, &loaded->entry};
  }

 private:
  struct Loaded {
    ~Loaded() {
      if (library == nullptr) return;
      Loader& loader = instance();
      const std::lock_guard lock(loader.mutex_);
      consumeError(loader.session_.removeJITDylib(*library));
    }

    orc::JITDylib* library = nullptr;
    Entry entry = nullptr;
  };

  Loader()
      : session_(checked(orc::SelfExecutorProcessControl::Create(
            nullptr, std::make_unique<orc::InPlaceTaskDispatcher>()))),
        linker_(session_),
        functions_(session_.createBareJITDylib("functions")) {
    session_.setErrorReporter(
        [this](llvm::Error error) { reported_ = toString(std::move(error)); });
    orc::SymbolMap symbols;
    for (const auto& [name, address] : library_functions()) {
      symbols[session_.intern(name)] = {orc::ExecutorAddr::fromPtr(address),
                                        llvm::JITSymbolFlags::Exported};
    }
    check(functions_.define(orc::absoluteSymbols(std::move(symbols))));
    // A child must not inherit the lock from a thread that it does not have.
    const auto unlock = [] { instance().mutex_.unlock(); };
    pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
  }

  std::mutex mutex_;
  orc::ExecutionSession session_;
  orc::ObjectLinkingLayer linker_;
  orc::JITDylib& functions_;
  uint64_t loads_ = 0;
  std::string reported_;
};

}  // namespace

Target host_target() {
  std::vector<std::string> features;
  for (const auto& feature : llvm::sys::getHostCPUFeatures()) {
    features.push_back((feature.getValue() ? "+" : "-") + feature.getKey().str());
  }
  std::ranges::sort(features);
  return {llvm::sys::getHostCPUName().str(), join(features, ",")};
}

std::string llvm_version() { return LLVM_VERSION_STRING; }

Compiler::Compiler(const Target& target)
    : target_(target),
      machine_(native_backend().createTargetMachine(process_triple(), target.cpu, target.features,
                                                    llvm::TargetOptions(), llvm::Reloc::PIC_,
                                                    llvm::CodeModel::Small)) {}

Compiler::~Compiler() = default;

std::string Compiler::compile(const loops::Kernel& kernel, Output output) {
  llvm::LLVMContext context;
  llvm::Module module("kernel", context);
  module.setTargetTriple(machine_->getTargetTriple());
  module.setDataLayout(machine_->createDataLayout());
  translate(kernel, target_, module);
  // Given broken IR, the back end would end the process.
  std::string problems;
  llvm::raw_string_ostream report(problems);
  PLAIT_CHECK(!llvm::verifyModule(module, &report), problems);

  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  const bool huge = is_huge(module);
  Passes passes(kernel.handwritten || huge);
  if (huge) {
    leave_unoptimised(module);
  } else {
    add_optimisations(passes, *machine_);
  }
  // A graph's kernels have few masks, which seldom leave their block.
  if (kernel.handwritten && !target_.has("avx512f"))
    passes.add(new_mask_pass(target_.has("avx2") ? 8 : 4));
  const auto type = output == Output::kObject ? llvm::CodeGenFileType::ObjectFile
                                              : llvm::CodeGenFileType::AssemblyFile;
  const bool refused = machine_->addPassesToEmitFile(passes, stream, nullptr, type);
  PLAIT_CHECK(!refused);
  passes.run(module);
  return std::string(bytes);
}

Code load_object(std::string_view object) { return Loader::instance().load(object); }

}  // namespace plait::cpu
