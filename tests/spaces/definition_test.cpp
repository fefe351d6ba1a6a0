#include "tests/spaces/every_key.hpp"

namespace tb {
namespace {

std::string edited(std::string_view from, std::string_view to) {
  std::string text = every_key_text();
  return text.replace(text.find(from), from.size(), to);
}

TEST(Definition, ListsWhatCallersAndCompilersNeed) {
  const Definition& definition = every_key();
  EXPECT_THAT(definition.strides, ElementsAre("x_batch", "ldx", "ldy"));
  EXPECT_TRUE(definition.args[3].from_caller);
  EXPECT_FALSE(definition.args[4].from_caller);
  EXPECT_EQ(definition.args[1].first_stride, 2);
  EXPECT_EQ(definition.prepare, 2);
  EXPECT_THAT(definition.variants[1].kernels, ElementsAre("parts", "add_up"));
  EXPECT_THAT(definition.variants[0].flags.at(Backend::hip), ElementsAre("-O1"));
  EXPECT_EQ(parse_definition(definition.text, "stored")->text, definition.text);
}

TEST(Definition, AMistakeIsReportedWithItsPlace) {
  const std::vector<std::array<const char*, 3>> cases{
      {R"("cluster")", R"("clutser")",
       R"(variants.fast.launch[0]: unknown key "clutser"; the nearest known is "cluster")"},
      {"TILE * 8", "TILES * 8",
       R"(variants.fast.launch[0].shared: in "TILES * 8": unknown name "TILES"; the nearest known is "TILE")"},
      {R"("align": 8)", R"("align": 8, "align": 4)", R"(variants.fast: the key "align" is repeated)"},
      {R"("type": "f32", "value")", R"("type": "float", "value")",
       R"(args[3].type: unknown type "float"; the nearest known is "f32")"},
      {R"("x_map", "sums")", R"("x_map", "sum")",
       R"(args[1]: unknown name "sum"; the nearest known is "sums")"},
      {R"("plain": {)", R"("simple": {)", R"(variants: has no "plain")"},
      {R"("TILE": [16, 32])", R"("rows": [16])", R"(params.rows: the name "rows" is already taken)"},
      {R"("TILE": [16, 32])", R"("TILE": [16, 16])", R"(params.TILE[1]: "16" is repeated)"},
      {R"("TILE": [16, 32])", R"("TILE": [16], "BIAS": [1])", "the macro BIAS is already an option's"},
      {R"(["even"])", R"(["evn"])", R"(require[0]: in "evn": unknown name)"},
      {R"("restrict": true)", R"("default": 1)", R"(a tensor has no "default")"},
      {R"("type": "i32"})", R"("type": "i32", "default": 1})", R"(so it cannot have a "default")"},
      {"ldx % 8 == 0", "aligned(8, x, yy)", R"(unknown tensor "yy"; the nearest known is "y")"},
      {R"(, "value": 2.5, "default": 1)", "", R"(args[3]: "factor" is no dim, stride or derived value)"},
      {R"(["ldy"])", R"(["ldy", "more"])", "args[1].strides: has 2 entries, and needs 1"},
      {R"(["rows", "pairs"])", R"(["rows", "ldx"])", "cannot depend on strides"},
      {R"("default": "bf16")", R"("default": "f16")", "is not among the values"},
      {R"("sm_90")", R"("cdua")", R"(the nearest known is "cuda")"},
      {R"("grid": [1], "block": [32])", R"("grid": ["waves"], "block": [32])", R"(unknown name "waves")"},
      {R"("reference": "plain",)", R"("reference": "plain")", "is not valid JSON: line 26"}};
  for (const auto& mistake : cases) {
    EXPECT_THAT(rejection([&] { parse_definition(edited(mistake[0], mistake[1]), "op.json"); }),
                AllOf(testing::StartsWith("op.json: "), HasSubstr(mistake[2])));
  }
}

TEST(Definition, OversizedFilesAreRefused) {
  EXPECT_THAT(rejection([] { parse_definition(std::string(1'000'000, '['), "op.json"); }),
              HasSubstr("limit of 64"));
  Json params;
  for (int i = 0; i < 19; ++i) params["P" + std::to_string(i)] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
  EXPECT_THAT(rejection([&] { definition_of_space({{"params", params}}, "op.json"); }),
              HasSubstr("limit of 1e+18"));
}

TEST(Definition, ALaterEditionMayAppendButNotReorder) {
  const auto longer =
      parse_definition(edited(R"(rows else 1"})", R"(rows else 1"}, {"name": "more", "default": 1})"), "");
  EXPECT_TRUE(extends(*longer, every_key()));
  EXPECT_FALSE(extends(every_key(), *longer));
  EXPECT_FALSE(
      extends(*parse_definition(edited(R"(["rows", "cols",)", R"(["cols", "rows",)"), ""), every_key()));
}

std::string key_of(std::string_view settings) {
  return shape_key(every_key(), make_shape(every_key(), parse_settings(settings), "e4m3fnuz"));
}

TEST(Shape, EverySpellingHasOneKey) {
  for (const char* spelling : {"rows=1 cols=8 dtype=f32",
                               "cols=8.0,rows=1,batch=1,in_dtype=torch.float32,out_dtype=f32,bias=False"}) {
    EXPECT_EQ(key_of(spelling), "rows=1 cols=8 dtype=f32");
  }
  const std::string key = "rows=1 cols=8 batch=3 dtype=f32 out_dtype=bf16 bias=true";
  EXPECT_EQ(key_of("rows=1 cols=8 batch=3 in_dtype=f32 bias=1"), key);
  EXPECT_EQ(key_of(key), key);
  EXPECT_EQ(key_of("rows=1 cols=8 dtype=fp8"), "rows=1 cols=8 dtype=e4m3fnuz");
  EXPECT_THAT(parse_dims_key(every_key(), "rows=0 cols=8"), ElementsAre(0, 8, 1));
  EXPECT_THAT(rejection([] { parse_dims_key(every_key(), "rows=1 cols=8 x"); }),
              HasSubstr("does not give the dims"));
}

TEST(Shape, BadSettingsAreExplained) {
  EXPECT_EQ(rejection([] { key_of("rows=1"); }), R"("cols" is missing; every_key needs rows and cols)");
  EXPECT_THAT(rejection([] { key_of("rows=1 col=2"); }), HasSubstr(R"(nearest known is "cols")"));
  EXPECT_THAT(rejection([] { key_of("rows=1 cols=2 out_dtype=f64"); }), HasSubstr("it is bf16 or f32"));
  EXPECT_THAT(rejection([] { key_of("rows=1 cols=2 rows=2"); }), HasSubstr("given twice"));
  for (const std::string size : {"-1", "1.5", "99999999999999999999", "many"}) {
    EXPECT_THAT(rejection([&] { key_of("cols=2 rows=" + size); }), HasSubstr("a size is a whole number"));
  }
}

TEST(Json, ShapesAndDevicesAreWrittenWhole) {
  EXPECT_EQ(
      to_json(every_key(), problem_at(every_key(), "rows=1 cols=2").shape()).dump(),
      R"({"rows":1,"cols":2,"batch":1,"dtype":"bf16","in_dtype":"bf16","out_dtype":"bf16","bias":false})");
  EXPECT_EQ(parse_device_json(device_json(hopper_facts())), hopper_facts());
}

TEST(Config, IsFoundAgainFromItsJson) {
  const Config config{1, {32, 4, 1, Value::word("by_row")}};
  const std::string json = R"({"BAKE":1,"ORDER":"by_row","SPLITS":4,"TILE":32})";
  EXPECT_EQ(params_json(every_key(), config), json);
  EXPECT_EQ(find_config(every_key(), "fast", json), config);
  EXPECT_EQ(find_config(*parse_definition(edited("[16, 32]", "[16]"), ""), "fast", json), std::nullopt);
  EXPECT_EQ(find_config(every_key(), "gone", json), std::nullopt);
  EXPECT_EQ(describe(every_key(), config), "fast TILE=32 SPLITS=4 BAKE=1 ORDER=by_row");
}

}  // namespace
}  // namespace tb
