#include "spaces/expression/expression.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <initializer_list>
#include <optional>

#include "spaces/support/error.hpp"
#include "spaces/support/limits.hpp"
#include "spaces/support/text.hpp"

namespace tb {
namespace {

std::uint32_t append(NodePool& program, const Node& node) {
  program.nodes.push_back(node);
  return static_cast<std::uint32_t>(program.nodes.size() - 1);
}

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_name_part(char c) { return c == '_' || is_digit(c) || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z'); }

// The length of the token that `text` opens with.
std::size_t token_length(std::string_view text) {
  if (text.empty()) return 0;
  if (text[0] == '\'' || text[0] == '"') return std::min(text.find(text[0], 1), text.size() - 1) + 1;
  const bool number = is_digit(text[0]) || text[0] == '.';
  std::size_t end = 0;
  for (; end < text.size(); ++end) {
    const char c = text[end];
    const bool in_number = number && (c == '.' || ((c == '-' || c == '+') && (text[end - 1] | 0x20) == 'e'));
    if (!is_name_part(c) && !in_number) break;
  }
  if (end > 0) return end;
  for (const std::string_view pair : {"**", "//", "<=", ">=", "==", "!=", "&&", "||", "<<", ">>"}) {
    if (text.starts_with(pair)) return 2;
  }
  return 1;
}

}  // namespace

// Recursive descent, with one function for each level of Python's precedence.
class Parser {
 public:
  Parser(const Scope& scope, const Expression& source, Arithmetic arithmetic)
      : scope_(scope),
        program_(*scope.program_),
        source_(source),
        arithmetic_(arithmetic),
        rest_(source.text) {
    advance();
  }

  Term whole() {
    const Term term = conditional();
    if (!token_.empty()) unexpected();
    return term;
  }

 private:
  [[noreturn]] void refuse(std::string_view cause) const {
    reject("{}: in {}: {}", source_.place, quote(source_.text), cause);
  }

  [[noreturn]] void unexpected() const {
    if (token_.empty()) refuse("the expression ends too soon");
    const bool from_c = token_ == "&&" || token_ == "||" || token_ == "!" || token_ == "?";
    refuse(fmt::format("unexpected {} at column {}{}", quote(token_), token_.data() - source_.text.data() + 1,
                       from_c ? "; write and, or, not and `a if c else b`, as in Python" : ""));
  }

  std::string_view advance() {
    const std::string_view passed = token_;
    while (!rest_.empty() && std::isspace(static_cast<unsigned char>(rest_[0])) != 0) rest_.remove_prefix(1);
    token_ = rest_.substr(0, token_length(rest_));
    rest_.remove_prefix(token_.size());
    return passed;
  }

  bool accept(std::string_view token) {
    if (token_ != token) return false;
    advance();
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) unexpected();
  }

  void absorb(Term& whole, const Term& part) const {
    whole.depth = std::max(whole.depth, part.depth + 1);
    whole.size += part.size;
    whole.on_layout |= part.on_layout;
    whole.params |= part.params;
    check_depth(whole.depth);
    if (whole.size > max_expression_size) {
      refuse(fmt::format("it has more than the limit of {} operations", max_expression_size));
    }
  }

  void check_depth(std::size_t depth) const {
    if (depth > max_expression_depth) {
      refuse(fmt::format("it nests deeper than the limit of {}", max_expression_depth));
    }
  }

  Term descend(Term (Parser::*level)()) {
    check_depth(++nesting_);
    const Term term = (this->*level)();
    --nesting_;
    return term;
  }

  Term combine(Op op, std::initializer_list<Term> operands) {
    const auto node = [&](std::size_t i) { return i < operands.size() ? operands.begin()[i].node : 0; };
    Term term{.node = append(program_, {op, node(0), node(1), node(2)})};
    for (const Term& operand : operands) absorb(term, operand);
    return term;
  }

  Term calculate(Op op, std::initializer_list<Term> operands) {
    if (std::ranges::any_of(operands, &Term::is_word)) refuse("a word stands where a number is needed");
    return combine(op, operands);
  }

  Term constant(Value value) {
    const Node node{.exact = value, .real = value.is_word() ? 0 : value.real()};
    return {.node = append(program_, node), .is_word = value.is_word()};
  }

  Term conditional() {
    const Term chosen = disjunction();
    if (!accept("if")) return chosen;
    const Term condition = disjunction();
    expect("else");
    const Term other = descend(&Parser::conditional);
    Term term = combine(Op::choose, {condition, chosen, other});
    term.is_word = chosen.is_word && other.is_word;
    return term;
  }

  Term disjunction() {
    Term term = conjunction();
    while (accept("or")) term = combine(Op::logical_or, {term, conjunction()});
    return term;
  }

  Term conjunction() {
    Term term = negation();
    while (accept("and")) term = combine(Op::logical_and, {term, negation()});
    return term;
  }

  Term negation() {
    return accept("not") ? combine(Op::logical_not, {descend(&Parser::negation)}) : comparison();
  }

  Term comparison() {
    Term left = sum();
    std::optional<Term> chain;
    const auto link = [&](const Term& test) {
      chain = chain ? combine(Op::logical_and, {*chain, test}) : test;
    };
    while (token_ == "<" || token_ == "<=" || token_ == ">" || token_ == ">=" || token_ == "==" ||
           token_ == "!=") {
      const std::string_view sign = advance();
      const Term right = sum();
      const Op order = sign.size() == 1 ? Op::less : Op::less_equal;
      link(sign[0] == '<'   ? calculate(order, {left, right})
           : sign[0] == '>' ? calculate(order, {right, left})
                            : combine(sign[0] == '=' ? Op::equal : Op::not_equal, {left, right}));
      left = right;
    }
    if (token_ == "in") link(membership(left));
    if (accept("not")) link(combine(Op::logical_not, {membership(left)}));
    return chain.value_or(left);
  }

  Term membership(const Term& sought) {
    expect("in");
    if (token_ != "(" && token_ != "[") refuse("`in` takes a tuple or a list");
    const std::vector<Term> items = list(advance() == "(" ? ")" : "]");
    Term term = combine(Op::member, {sought});
    program_.nodes[term.node].b = static_cast<std::uint32_t>(program_.lists.size());
    program_.nodes[term.node].c = static_cast<std::uint32_t>(items.size());
    for (const Term& item : items) {
      program_.lists.push_back(item.node);
      absorb(term, item);
    }
    return term;
  }

  std::vector<Term> list(std::string_view closing) {
    std::vector<Term> items;
    Term together;
    while (!accept(closing)) {
      absorb(together, items.emplace_back(descend(&Parser::conditional)));
      if (token_ != closing) expect(",");
    }
    return items;
  }

  Term sum() {
    Term term = product();
    while (token_ == "+" || token_ == "-") {
      const Op op = advance() == "+" ? Op::add : Op::subtract;
      term = calculate(op, {term, product()});
    }
    return term;
  }

  Term product() {
    Term term = signed_power();
    while (token_ == "*" || token_ == "/" || token_ == "//" || token_ == "%") {
      const std::string_view sign = advance();
      const Op op = sign == "*"   ? Op::multiply
                    : sign == "/" ? Op::divide
                    : sign == "%" ? Op::modulo
                                  : Op::floor_divide;
      term = calculate(op, {term, signed_power()});
    }
    return term;
  }

  Term signed_power() {
    if (token_ == "+" || token_ == "-") {
      const Op op = advance() == "+" ? Op::add : Op::subtract;
      return calculate(op, {constant(0), descend(&Parser::signed_power)});
    }
    const Term base = atom();
    return accept("**") ? calculate(Op::power, {base, descend(&Parser::signed_power)}) : base;
  }

  Term atom() {
    if (accept("(")) {
      const Term term = descend(&Parser::conditional);
      expect(")");
      return term;
    }
    if (token_.empty()) unexpected();
    if (is_digit(token_[0]) || token_[0] == '.') return number(advance());
    if (token_[0] == '\'' || token_[0] == '"') {
      if (token_.size() < 2 || token_.back() != token_[0]) refuse("a quote is not closed");
      const std::string_view text = advance();
      return constant(Value::word(text.substr(1, text.size() - 2)));
    }
    if (!is_name_part(token_[0])) unexpected();
    const std::string_view name = advance();
    if (name == "True" || name == "False") return constant(name == "True" ? 1 : 0);
    if (accept("(")) return name == "aligned" ? aligned() : call(name);
    if (const auto found = scope_.names_.find(name); found != scope_.names_.end()) return found->second;
    std::vector<std::string> known = scope_.names();
    known.insert(known.end(), {"True", "False"});
    refuse(unknown_name("name", name, known));
  }

  Term number(std::string_view text) {
    if (const auto value = parse_number(text)) return constant(*value);
    Node node;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), node.real);
    if (end != text.data() + text.size()) refuse(fmt::format("{} is not a number", quote(text)));
    if (error != std::errc{} || arithmetic_ == Arithmetic::exact) {
      refuse(fmt::format("{} does not fit in 64 bits", quote(text)));
    }
    return {.node = append(program_, node)};
  }

  // aligned(N, x, y) stands for `x_align == 16 and ldx % N == 0 and y_align == 16 and ldy % N == 0`.
  Term aligned() {
    const Term multiple = descend(&Parser::conditional);
    if (token_ != ",") refuse("aligned takes a number of elements, and then tensors");
    std::optional<Term> all;
    const auto demand = [&](const Term& value, std::int64_t wanted) {
      const Term test = combine(Op::equal, {value, constant(wanted)});
      all = all ? combine(Op::logical_and, {*all, test}) : test;
    };
    while (accept(",")) {
      const auto tensor = scope_.tensors_.find(token_);
      if (tensor == scope_.tensors_.end()) {
        std::vector<std::string> known;
        for (const auto& [name, strides] : scope_.tensors_) known.push_back(name);
        refuse(unknown_name("tensor", token_, known));
      }
      advance();
      demand(scope_.names_.at(tensor->first + "_align"), 16);
      for (const std::string& stride : tensor->second)
        demand(calculate(Op::modulo, {scope_.names_.at(stride), multiple}), 0);
    }
    expect(")");
    return *all;
  }

  Term call(std::string_view name) {
    const std::vector<Term> args = list(")");
    const auto takes = [&](bool fits, std::string_view wanted) {
      if (!fits) refuse(fmt::format("{} takes {}, not {}", name, wanted, args.size()));
    };
    if (name == "min" || name == "max") {
      takes(args.size() >= 2, "two or more arguments");
      Term term = args[0];
      for (std::size_t i = 1; i < args.size(); ++i) {
        term = calculate(name == "min" ? Op::min : Op::max, {term, args[i]});
      }
      return term;
    }
    if (name == "ceil_div") {
      takes(args.size() == 2, "two arguments");
      return calculate(Op::ceil_divide, {args[0], args[1]});
    }
    if (name != "abs" && name != "bits") {
      refuse(unknown_name("function", name, {"min", "max", "abs", "ceil_div", "bits", "aligned"}));
    }
    takes(args.size() == 1, "one argument");
    return name == "abs" ? calculate(Op::abs, {args[0]}) : combine(Op::bits, {args[0]});
  }

  const Scope& scope_;
  NodePool& program_;
  const Expression& source_;
  Arithmetic arithmetic_;
  std::string_view rest_;
  std::string_view token_;
  std::size_t nesting_ = 0;
};

std::vector<std::string> Scope::names() const {
  std::vector<std::string> names;
  names.reserve(names_.size());
  for (const auto& entry : names_) names.push_back(entry.first);
  return names;
}

void Scope::add_input(const std::string& name, Op op, std::size_t slot, Term facts) {
  facts.node = append(*program_, {op, static_cast<std::uint32_t>(slot)});
  if (op == Op::param) facts.params = std::uint64_t{1} << slot;
  names_.insert_or_assign(name, facts);
}

void Scope::add_derived(const std::string& name, const Expression& value, Arithmetic arithmetic) {
  if (derived_count_ == max_derived_values) {
    reject("{}: more than the limit of {} derived values", value.place, max_derived_values);
  }
  const Op op = arithmetic == Arithmetic::exact ? Op::derived : Op::cost_step;
  Term term = static_cast<const Term&>(value);
  term.node = append(*program_, {op, derived_count_++, value.node});
  term.depth += 1;
  term.size = 1;  // it is worked out once, however often it is used
  names_.insert_or_assign(name, term);
}

Expression Scope::parse(std::string_view text, std::string place, Arithmetic arithmetic) const {
  Expression expression{{}, std::string(text), std::move(place)};
  static_cast<Term&>(expression) = Parser(*this, expression, arithmetic).whole();
  return expression;
}

}  // namespace tb
